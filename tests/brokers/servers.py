"""Starts what install.sh has installed, on free loopback ports and otherwise with its default settings."""

import contextlib
import getpass
import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from support import free_port, until
from support.mosquitto import find_program
from support.network import packet, string

INSTALLED = (Path(__file__).parents[2] / ".brokers").resolve()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """A broker that runs inside a `with` block.

    `name` is what install.sh calls it. The other attributes say where it departs from MQTT or leaves out a
    part, and test_abilities.py checks them with paho.
    """

    name: str
    protocols = ("5", "3.1.1")
    max_qos = 2
    # Whether it queues messages for a persistent session that is away.
    keeps_backlog = True
    # Whether a filter with wildcards is sent the retained messages.
    wildcard_snapshots = True
    # Whether it delivers at the subscription's QoS where the publisher's was lower.
    raises_qos = False
    # Whether it sends a QoS 2 message again after its PUBREC, once the session is resumed.
    doubles_qos_2 = False

    @classmethod
    def is_installed(cls):
        return (INSTALLED / cls.name / "installed").exists()

    def __enter__(self):
        with contextlib.ExitStack() as self._cleanup:
            self._folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
            self._home, self._processes, self._ports = INSTALLED / self.name, [], set()
            self.port = self._another_port()
            self.url = f"mqtt://127.0.0.1:{self.port}"
            self._start()
            until(self._answers, 90)
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def _start(self):
        raise NotImplementedError

    def _another_port(self):
        port = until(lambda: (port := free_port()) not in self._ports and port)
        self._ports.add(port)
        return port

    def _write(self, name, *lines):
        (self._folder / name).write_text("\n".join([*lines, ""]))
        return self._folder / name

    def _run(self, *command, env=None):
        with (self._folder / "output").open("ab") as output:
            process = subprocess.Popen(
                [str(part) for part in command],
                cwd=self._folder,
                env=os.environ | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                # A group of its own, so that its children end with it.
                process_group=0,
            )
        self._processes.append(process)
        self._cleanup.callback(self._kill, process)

    @staticmethod
    def _kill(process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def _answers(self):
        assert all(process.poll() is None for process in self._processes), (
            f"{self.name} did not start:\n{(self._folder / 'output').read_text()}"
        )
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 5) as probe:
            probe.sendall(packet(0x10, string("MQTT") + b"\4\2\0\0" + string("probe")))
            accepted = probe.recv(4, socket.MSG_WAITALL) == packet(0x20, b"\0\0")
            probe.sendall(packet(0xE0))
            return accepted
        return False


class Mosquitto(Server):
    """The system's own, which on Debian 12 is 2.0.11."""

    name = "mosquitto"

    @classmethod
    def is_installed(cls):
        return cls._program() is not None

    @staticmethod
    def _program():
        return find_program("mosquitto")

    def _start(self):
        lines = f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1", "allow_anonymous true"
        self._run(self._program(), "-c", self._write("mosquitto.conf", *lines))


class NewerMosquitto(Mosquitto):
    name = "mosquitto-2.0.20"

    @classmethod
    def _program(cls):
        program = INSTALLED / cls.name / "sbin" / "mosquitto"
        return program if program.exists() else None


class RabbitMq(Server):
    name = "rabbitmq"
    max_qos = 1
    wildcard_snapshots = False

    def _start(self):
        self.amqp_port, epmd_port = self._another_port(), self._another_port()
        configuration = self._write(
            "rabbitmq.conf",
            f"listeners.tcp.default = 127.0.0.1:{self.amqp_port}",
            f"mqtt.listeners.tcp.default = 127.0.0.1:{self.port}",
        )
        env = {
            "PATH": f"{self._home / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "HOME": self._folder,
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": epmd_port,
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            # Unless Erlang names the node, RabbitMQ first tries its distribution port on every interface.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-sname rabbit@localhost",
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_CONFIG_FILE": configuration,
            "RABBITMQ_CONF_ENV_FILE": self._write("rabbitmq-env.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": self._write("enabled_plugins", "[rabbitmq_mqtt]."),
            "RABBITMQ_MNESIA_BASE": self._folder / "data",
            "RABBITMQ_LOG_BASE": self._folder / "log",
        }
        env = {name: str(value) for name, value in env.items()}
        # Left to Erlang, epmd would become a daemon and outlive the tests.
        self._run(self._home / "bin" / "epmd", env=env)
        until(lambda: listens(epmd_port))
        self._run(self._home / "lib" / "rabbitmq" / "sbin" / "rabbitmq-server", env=env)


class Nats(Server):
    name = "nats"
    protocols = ("3.1.1",)
    max_qos = 1

    def _start(self):
        self.nats_port = self._another_port()
        configuration = self._write(
            "nats.conf",
            f"listen: 127.0.0.1:{self.nats_port}",
            # MQTT needs a name and JetStream.
            "server_name: test",
            f'jetstream {{ store_dir: "{self._folder}" }}',
            f"mqtt {{ listen: 127.0.0.1:{self.port} }}",
        )
        self._run(self._home / "usr" / "sbin" / "nats-server", "-c", configuration)


class Aedes(Server):
    name = "aedes"
    protocols = ("3.1.1",)
    doubles_qos_2 = True

    def __init__(self, forbidden_filters=()):
        self._forbidden_filters = forbidden_filters

    def _start(self):
        self._run(
            "node", Path(__file__).with_name("aedes.mjs"), self._home, self.port, *self._forbidden_filters
        )


class Amqtt(Server):
    name = "amqtt"
    protocols = ("3.1.1",)
    keeps_backlog = False
    raises_qos = True

    def _start(self):
        [defaults] = self._home.glob("lib/*/site-packages/amqtt/scripts/default_broker.yaml")
        before, bind, after = defaults.read_text().partition("0.0.0.0:1883")
        assert bind, f"{defaults} has another listener than the one to be moved to loopback"
        configuration = self._write("amqtt.yaml", f"{before}127.0.0.1:{self.port}{after}")
        self._run(self._home / "bin" / "amqtt", "-c", configuration)


SERVERS = {kind.name: kind for kind in (Mosquitto, NewerMosquitto, RabbitMq, Nats, Aedes, Amqtt)}
