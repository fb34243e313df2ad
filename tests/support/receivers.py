"""A real mail server and a real web server on loopback, for notifications."""

import email
import email.policy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from support import free_port

SECRET = "s3cr3t-t0k3n"


class Mailbox:
    def __init__(self):
        self.mails, port = [], free_port()
        self._server = Controller(self, hostname="127.0.0.1", port=port)
        self.url = f"mailto://127.0.0.1:{port}?from=recorder@plant.test&to=shift@plant.test&mode=insecure"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def lines(self):
        return [line for mail in self.mails for line in mail.get_body(["plain"]).get_content().splitlines()]

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *exception):
        self._server.stop()


class Webhook(ThreadingHTTPServer):
    """It answers with `status`, once `is_open` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.posts, self.status, self.is_open = [], 200, threading.Event()
        self.url = f"json://127.0.0.1:{self.server_port}/{SECRET}"
        self.is_open.set()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def lines(self):
        return [line for post in self.posts for line in post["message"].splitlines()]

    def handle_error(self, request, client_address):
        """Its client may be killed."""

    def __exit__(self, *exception):
        self.is_open.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        post = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.is_open.wait()
        if (status := self.server.status) == 200:
            self.server.posts.append(post)
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass
