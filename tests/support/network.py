"""Loopback servers that misbehave on purpose."""

import contextlib
import socket
import threading


class Server:
    """Runs `handle(connection)` on a thread for each connection."""

    def __init__(self, handle):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._handle, self._sockets, self.connections = handle, [], 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection = self._keep(self._listener.accept()[0])
                self.connections += 1
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _keep(self, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sockets.append(connection)
        return connection

    def _serve(self, connection):
        with contextlib.suppress(OSError, EOFError):
            self._handle(connection)
        _hang_up(connection)

    def cut(self):
        while self._sockets:
            _hang_up(self._sockets.pop())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        _hang_up(self._listener)
        self.cut()


def _hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()


class Proxy(Server):
    """Passes bytes to a broker and back. `upward` and `downward` may shorten a chunk, which also cuts."""

    def __init__(self, broker):
        self._target, self.upward, self.downward, self.refusing = broker.port, bytes, bytes, False
        self._stalled = set()
        super().__init__(self._connect)

    def stall(self):
        """The present connections swallow all from now on, and stay open."""
        self._stalled.update(self._sockets)

    def _connect(self, client):
        if not self.refusing:
            broker = self._keep(socket.create_connection(("127.0.0.1", self._target)))
            threading.Thread(target=self._pass, args=[broker, client, "downward"], daemon=True).start()
            self._pass(client, broker, "upward")

    def _pass(self, source, sink, direction):
        with contextlib.suppress(OSError):
            while chunk := source.recv(1 << 16):
                if source not in self._stalled:
                    sink.sendall(passed := getattr(self, direction)(chunk))
                    if len(passed) < len(chunk):
                        break
        if source not in self._stalled:
            _hang_up(sink)
        _hang_up(source)


def packet(first, body=b""):
    length, size = bytearray(), len(body)
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([first, *length, size]) + body


def string(text):
    return len(text.encode()).to_bytes(2) + text.encode()


def read_packet(connection):
    """Its first byte and its body."""

    def take(count):
        data = connection.recv(count, socket.MSG_WAITALL) if count else b""
        if len(data) < count:
            raise EOFError
        return data

    first, size, shift = take(1)[0], 0, 0
    while (byte := take(1)[0]) & 128:
        size, shift = size | (byte & 127) << shift, shift + 7
    return first, take(size | byte << shift)


def scripted_broker(after_subscribe=b"", *, accepted=0, announced=b"", granted=2, seen=None, hang_up=False):
    """An MQTT 5 broker that answers CONNECT, SUBSCRIBE and pings, and otherwise says only what it is told to."""

    def handle(connection):
        while True:
            first, body = read_packet(connection)
            (seen if seen is not None else []).append((first, body))
            if first == 0x10:
                connection.sendall(packet(0x20, bytes([0, accepted, len(announced)]) + announced))
            elif first == 0x82 and granted is not None:
                said = after_subscribe() if callable(after_subscribe) else after_subscribe
                connection.sendall(packet(0x90, body[:2] + bytes([0, granted])) + said)
            elif first == 0xC0 and hang_up:
                return
            elif first == 0xC0:
                connection.sendall(packet(0xD0))

    return Server(handle)
