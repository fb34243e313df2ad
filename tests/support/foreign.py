"""paho-mqtt as a client that we did not write."""

import contextlib
import queue
import socket
import uuid

from paho.mqtt import client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from support import until

_NAMES = {
    "content_type": "ContentType",
    "response_topic": "ResponseTopic",
    "correlation_data": "CorrelationData",
    "message_expiry": "MessageExpiryInterval",
    "payload_is_utf8": "PayloadFormatIndicator",
    "user_properties": "UserProperty",
}


def properties_of(message):
    return {
        ours: getattr(message.properties, theirs)
        for ours, theirs in _NAMES.items()
        if hasattr(message.properties, theirs)
    }


class Paho:
    def __init__(self, port, protocol="5", *, client_id="", clean=True, will=None, login=None):
        self.is_v5, self.messages, self._answers = protocol == "5", [], queue.Queue()
        self.reasons = {}
        self.client = client = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2,
            client_id or uuid.uuid4().hex[:20],
            protocol=mqtt.MQTTv5 if self.is_v5 else mqtt.MQTTv311,
            clean_session=None if self.is_v5 else clean,
            reconnect_on_failure=False,
        )
        client.on_message = lambda _, __, message: self.messages.append(message)
        client.on_connect = lambda _, __, flags, reason, ___: self._answers.put((flags, reason))
        client.on_subscribe = lambda *answer: self._answers.put(answer)
        client.on_publish = lambda _, __, mid, reason, ___: self.reasons.update({mid: reason})
        if will:
            client.will_set(*will)
        if login:
            client.username_pw_set(*login)
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval = 0 if clean else 600
        client.connect(
            "127.0.0.1", port, **({"clean_start": clean, "properties": properties} if self.is_v5 else {})
        )
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.loop_start()
        self.flags, self.reason = self._answers.get(timeout=10)

    def subscribe(self, topic="#", qos=2):
        if self.is_v5:
            self.client.subscribe(topic, options=SubscribeOptions(qos, retainAsPublished=True))
        else:
            self.client.subscribe(topic, qos)
        self.granted = self._answers.get(timeout=10)[3][0].value
        return self

    def publish(self, topic, payload=b"", qos=1, retain=False, **given):
        """Returns the broker's reason code."""
        properties = Properties(PacketTypes.PUBLISH)
        for name, value in given.items():
            setattr(properties, _NAMES[name], value)
        sent = self.client.publish(topic, payload, qos, retain, properties if given else None)
        sent.wait_for_publish(30)
        return self.reasons[sent.mid].value

    def publish_all(self, messages, qos, retain=False):
        for sent in [self.client.publish(topic, payload, qos, retain) for topic, payload in messages]:
            sent.wait_for_publish(60)

    def received(self, count):
        until(lambda: len(self.messages) >= count)
        return [(message.topic, message.payload) for message in self.messages]

    def drained(self, topic="fence", qos=2):
        """All that the broker took before this call, which shows that nothing else will come."""
        token = uuid.uuid4().bytes
        self.publish(topic, token, qos)
        until(lambda: any(message.payload == token for message in self.messages))
        self.messages[:] = [message for message in self.messages if message.payload != token]
        return self.received(0)

    def die(self):
        self.client.socket().shutdown(socket.SHUT_RDWR)

    def leave(self):
        self.client.disconnect()
        self.client.loop_stop()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.leave()
        # paho leaves these to the garbage collector.
        with contextlib.suppress(OSError):
            self.client._reset_sockets()
