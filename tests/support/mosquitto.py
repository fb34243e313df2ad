"""Mosquitto on a free loopback port: a broker that we did not write."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from support import free_port, until
from support.network import packet, string


def find_program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


class Mosquitto:
    """`lines` of its configuration may name each of `files` as `{name}`."""

    def __init__(self, executable, lines, files):
        self._executable, self._folder = executable, tempfile.TemporaryDirectory()
        folder, self.port = Path(self._folder.name), free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        for name, content in files.items():
            (folder / name).write_text(content)
        if "passwords" in files:
            subprocess.run([find_program("mosquitto_passwd"), "-U", folder / "passwords"], check=True)
        self._configuration = folder / "mosquitto.conf"
        base = [
            f"user {getpass.getuser()}",
            f"allow_anonymous {'false' if 'passwords' in files else 'true'}",
            # Without a queue limit, Mosquitto 2.0.11 hangs up after each publish that its ACL refuses.
            f"max_queued_messages {1000 if 'acl' in files else 0}",
            "set_tcp_nodelay true",
            f"persistence_location {folder}/",
            f"listener {self.port} 127.0.0.1",
        ]
        paths = {name: folder / name for name in files}
        self._configuration.write_text("\n".join([*base, *(line.format(**paths) for line in lines), ""]))

    def start(self):
        command = [self._executable, "-c", self._configuration]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        until(self._answers)

    def _answers(self):
        assert self.process.poll() is None, "Mosquitto did not start"
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", self.port)):
                return False
            # It answers only once all of its listeners are up.
            probe.sendall(packet(0x10, string("MQTT") + b"\4\2\0\0" + string("probe")))
            return probe.recv(4)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def reload(self, **files):
        for name, content in files.items():
            (Path(self._folder.name) / name).write_text(content)
        self.process.send_signal(signal.SIGHUP)

    def restart(self):
        self.stop()
        self.start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()
