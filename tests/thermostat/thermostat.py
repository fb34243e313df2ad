"""A small paho-based service that knows nothing of mqttstash."""

import json
import time

from paho.mqtt import client as mqtt


class Thermostat:
    """Turns each room's heating on below 19.5 degrees, and off above 20.5."""

    def __init__(self, host, port, prefix=""):
        self._heating = {}
        self._client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        self._client.on_connect = lambda client, *_: client.subscribe(f"{prefix}home/+/temperature", qos=1)
        self._client.on_message = self._on_temperature
        self._client.connect_async(host, port)

    def _on_temperature(self, client, _, message):
        room, celsius = message.topic.removesuffix("/temperature"), json.loads(message.payload)["celsius"]
        heating = self._heating.get(room)
        wanted = celsius < 19.5 or (bool(heating) and celsius <= 20.5)
        if wanted != heating:
            self._heating[room] = wanted
            client.publish(f"{room}/heating", json.dumps({"on": wanted, "at": time.time()}), qos=1)

    def __enter__(self):
        self._client.loop_start()
        return self

    def __exit__(self, *exception):
        self._client.disconnect()
        self._client.loop_stop()
        # paho closes its own sockets only when the client is collected.
        del self._client
