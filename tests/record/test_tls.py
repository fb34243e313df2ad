"""TLS against Mosquitto, with certificates as `mosquitto-tls(7)` has people make them."""

import datetime
import socket
import ssl
import subprocess
import threading

import pytest
import trustme

import mqttstash as ms
from support import EVERYTHING, free_port
from support.processes import command, output, run

RSA = ["-newkey", "rsa:2048"]
P521 = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-521"]


class Certificates:
    """Made by the openssl command, without extensions: X.509 v1, with the name only in the CN."""

    def __init__(self, openssl, folder):
        self._openssl, self.folder = openssl, folder

    def run(self, *arguments):
        subprocess.run([self._openssl, *arguments], cwd=self.folder, check=True, capture_output=True)

    def self_signed(self, name, common_name, key=RSA):
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        self.run("req", "-x509", *key, "-nodes", "-subj", f"/CN={common_name}", "-days", "2", *files)
        return self.folder / f"{name}.crt"

    def issue(self, name, common_name, key=RSA, password=None):
        protection = ["-passout", f"pass:{password}"] if password else ["-nodes"]
        self.run(
            "req", *key, *protection, "-subj", f"/CN={common_name}", "-keyout", f"{name}.key", "-out", "csr"
        )
        self.run("x509", "-req", "-in", "csr", "-CA", "ca.crt", "-CAkey", "ca.key", "-CAcreateserial", "-days", "2", "-out", f"{name}.crt")  # fmt: skip
        return {"cert": self.folder / f"{name}.crt", "key": self.folder / f"{name}.key"}


@pytest.fixture
def certificates(program, tmp_path):
    return Certificates(program("openssl"), tmp_path)


@pytest.fixture
def serve(start_mosquitto, tmp_path):
    """Starts Mosquitto with `server.crt`, and returns its port."""

    def start(*lines, ca="ca.crt"):
        port = free_port()
        files = [
            f"cafile {tmp_path / ca}",
            f"certfile {tmp_path}/server.crt",
            f"keyfile {tmp_path}/server.key",
        ]
        start_mosquitto(f"listener {port} 127.0.0.1", "socket_domain ipv4", *files, *lines)
        return port

    return start


def check_it_records(url, store, **tls):
    with (
        ms.Client(url, store=store, rules=EVERYTHING, tls=ms.Tls(**tls)),
        ms.Client(url, tls=ms.Tls(**tls)) as sender,
    ):
        sender.publish("a", "x", qos=1)
        assert store["all"].wait_for("a").direction == "received"


@pytest.mark.parametrize(("key", "host"), [(RSA, "localhost"), (P521, "localhost"), (RSA, "127.0.0.1")])
def test_version_1_certificates_with_the_name_in_the_cn(certificates, serve, store, key, host):
    ca = certificates.self_signed("ca", "authority", key)
    certificates.issue("server", host, key)
    own = certificates.issue("client", "recorder", key)
    check_it_records(f"mqtts://{host}:{serve('require_certificate true')}", store, ca=ca, **own)


def test_a_self_signed_certificate_as_the_authority(certificates, serve, store):
    own = certificates.self_signed("server", "localhost")
    check_it_records(f"mqtts://localhost:{serve(ca='server.crt')}", store, ca=own)


def test_an_encrypted_key(certificates, serve, store, tmp_path):
    ca = certificates.self_signed("ca", "authority")
    server = certificates.issue("server", "localhost")
    own = certificates.issue("client", "recorder", password="s3cret")
    url = f"mqtts://localhost:{serve('require_certificate true')}"
    check_it_records(url, store, ca=ca, key_password="s3cret", **own)
    for tls, cause in [
        (own, "encrypted; pass its key_password"),
        (own | {"key_password": "s3cr-wrong"}, "does not open the key"),
        (own | {"key": server["key"]}, "does not belong to the certificate"),
        (own | {"key": ca}, "holds no private key"),
    ]:
        with pytest.raises(ms.InvalidInput, match=cause) as raised:
            ms.Client(url, tls=ms.Tls(ca=ca, **tls))
        assert "s3cr" not in f"{raised.value} {ms.Tls(**tls)}"
    files = ["--ca", ca, "--cert", own["cert"], "--key", own["key"]]
    output(
        command("publish", "-u", url, "-t", "a", "-m", "x", *files, "--key-password-env", "KEY"),
        env={"KEY": "s3cret"},
    )
    assert "encrypted" in run(command("publish", "-u", url, "-t", "a", "-m", "x", *files)).stderr


def test_a_wrong_name_or_authority_is_refused_in_plain_words(certificates, serve):
    ca, other = (
        certificates.self_signed("ca", "authority"),
        certificates.self_signed("other", "another authority"),
    )
    certificates.issue("server", "127.0.0.2")
    port = serve("require_certificate true")
    for host, authority, cause in [
        ("localhost", ca, "not valid for name 'localhost'"),
        ("127.0.0.1", ca, "not valid for name '127.0.0.1'"),
        ("localhost", other, "not signed by an authority that we trust"),
        ("localhost", None, "not signed by an authority that we trust"),
    ]:
        with pytest.raises(ms.ConnectError, match=cause):
            ms.Client(f"mqtts://{host}:{port}", tls=ms.Tls(ca=authority))


def test_an_expired_certificate_is_refused(serve, tmp_path):
    authority, year = trustme.CA(), datetime.datetime(2020, 1, 1)
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    old = authority.issue_cert("localhost", not_before=year, not_after=year.replace(month=2))
    old.cert_chain_pems[0].write_to_path(tmp_path / "server.crt")
    old.private_key_pem.write_to_path(tmp_path / "server.key")
    with pytest.raises(ms.ConnectError, match="has expired"):
        ms.Client(f"mqtts://localhost:{serve()}", tls=ms.Tls(ca=tmp_path / "ca.crt"))


def test_tls_to_a_plain_port_says_so(mosquitto):
    with pytest.raises(ms.ConnectError, match="check the port and the scheme"):
        ms.Client(f"mqtts://127.0.0.1:{mosquitto.port}", tls=ms.Tls(verify=False))


def test_alpn_is_offered():
    context, chosen = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    trustme.CA().issue_cert("localhost").configure_cert(context)
    context.set_alpn_protocols(["x-amzn-mqtt-ca"])

    def accept():
        with context.wrap_socket(listener.accept()[0], server_side=True) as connection:
            chosen.append(connection.selected_alpn_protocol())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (server := threading.Thread(target=accept)).start()
        tls = ms.Tls(verify=False, alpn="x-amzn-mqtt-ca")
        with pytest.raises(ms.ConnectError):
            ms.Client(f"mqtts://127.0.0.1:{listener.getsockname()[1]}", tls=tls, protocol="5")
        server.join()
    assert chosen == ["x-amzn-mqtt-ca"]
