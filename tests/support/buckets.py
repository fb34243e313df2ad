"""A real S3 server, and a proxy before it that counts, delays, cuts and answers 503."""

import contextlib
import json
import re
import socket
import subprocess
import threading
import time
import uuid
from pathlib import Path

from support import free_port, until
from support.network import Server, _hang_up

WEED = Path(__file__).parents[2] / ".brokers" / "seaweedfs" / "bin" / "weed"
KEY, SECRET = "AKIATESTLOGIN", "very/secret+key"
_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1")
_UNAVAILABLE = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class S3Server:
    """SeaweedFS on loopback, with a bucket named `plant`."""

    def __init__(self, folder):
        import pyarrow.fs

        identity = {
            "name": "tests",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = {
            f"{part}.port{kind}": free_port()
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
        self.port = ports["s3.port"]
        options = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "s3.config": folder / "s3.json",
            "s3.port.iceberg": 0,
        }
        options |= {"master.telemetry": "false", "master.electionTimeout": "200ms", "volume.max": 100}
        options |= {f"{part}.localSocket": folder / part for part in ("filer", "s3")}
        with (folder / "log").open("w") as log:
            line = [WEED, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
            self._process = subprocess.Popen(line, stdout=log, stderr=log, cwd=folder)
        address = {"endpoint_override": f"127.0.0.1:{self.port}", "scheme": "http", "region": "us-east-1"}
        self.files = pyarrow.fs.S3FileSystem(
            access_key=KEY, secret_key=SECRET, allow_bucket_creation=True, **address
        )

        def takes_a_file():
            assert self._process.poll() is None, (folder / "log").read_text()
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                self.files.create_dir("plant")
                with self.files.open_output_stream("plant/ready") as file:
                    file.write(b"?")
                return True

        try:
            until(takes_a_file, 90)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()


class Bucket(Server):
    """`fault(method, path)` may return "503", "cut", or "lose the answer", which cuts once the server has answered."""

    def __init__(self, server):
        self._server, self.prefix = server, f"plant/{uuid.uuid4().hex}"
        self.delay, self.fault, self.requests, self.downloaded = 0, lambda method, path: None, [], 0
        super().__init__(self._connect)
        self.url, endpoint = f"s3://{self.prefix}", f"http://127.0.0.1:{self.port}"
        self.options = {
            "aws_access_key_id": KEY,
            "aws_secret_access_key": SECRET,
            "aws_endpoint_url": endpoint,
        }
        self.options |= {"aws_region": "us-east-1"}
        self.variables = {name.upper(): value for name, value in self.options.items()}

    def sizes(self):
        """Of its files, by their keys."""
        import pyarrow.fs

        found = self._server.files.get_file_info(
            pyarrow.fs.FileSelector(self.prefix, allow_not_found=True, recursive=True)
        )
        return {each.path.removeprefix(self.prefix + "/"): each.size for each in found if each.is_file}

    def _connect(self, client):
        server, losing = (
            self._keep(socket.create_connection(("127.0.0.1", self._server.port))),
            threading.Event(),
        )
        threading.Thread(target=self._answer, args=[server, client, losing], daemon=True).start()
        with server:
            while chunk := client.recv(1 << 18):
                if found := _REQUEST.match(chunk):
                    self.requests.append(request := (found[1].decode(), found[2].decode()))
                    time.sleep(self.delay)
                    match self.fault(*request):
                        case "503":
                            return client.sendall(_UNAVAILABLE)
                        case "cut":
                            return None
                        case "lose the answer":
                            losing.set()
                server.sendall(chunk)
            _hang_up(server)

    def _answer(self, server, client, losing):
        with contextlib.suppress(OSError):
            while (chunk := server.recv(1 << 18)) and not losing.is_set():
                self.downloaded += len(chunk)
                client.sendall(chunk)
        _hang_up(client)
