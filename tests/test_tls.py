"""Certificates: the daemon's own, with its pin, and the user's."""

import datetime
import hashlib
import ipaddress
import socket
import ssl
import stat
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from harness.agent import Agent, websocket
from harness.daemon import awpd, wait_until
from harness.link import NETWORK, ROBOT
from websockets.exceptions import InvalidHandshake

TLS = "[network]\ntls = true\n"
OWN_FILES = '[network]\ncertificate = "robot.pem"\nkey = "robot.key"\n'
PEM = serialization.Encoding.PEM
DAY_S = 86400


def served(daemon, version=ssl.TLSVersion.TLSv1_3):
    """Only looks at the certificate, so it need not trust it."""
    context, url = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), urlsplit(daemon.url)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.maximum_version = version
    with context.wrap_socket(socket.create_connection((url.hostname, url.port))) as tls:
        return tls.getpeercert(binary_form=True)


class Authority:
    def __init__(self, path):
        self.key = ec.generate_private_key(ec.SECP256R1())
        limits = x509.BasicConstraints(ca=True, path_length=None)
        signs_certificates = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
        path.write_bytes(self.sign("lab", self.key, limits, signs_certificates).public_bytes(PEM))

    def sign(self, name, key, *extensions):
        def named(text):
            return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            named("lab"), named(name), key.public_key(), x509.random_serial_number()
        )
        builder = builder.not_valid_before(now - day).not_valid_after(now + 90 * day)
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        for each in [*extensions, signer]:
            builder = builder.add_extension(each, critical=isinstance(each, x509.BasicConstraints))
        return builder.sign(self.key, hashes.SHA256())

    def issue(self, key):
        """A certificate, and its key, as PEM."""
        names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        form, plain = serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        return self.sign("robot", key, names).public_bytes(PEM), key.private_bytes(PEM, form, plain)


def test_off_loopback_there_is_only_tls_and_no_shared_memory(new_daemon, link):
    daemon = new_daemon(NETWORK.replace(ROBOT, "0.0.0.0")).start(link.robot)
    assert daemon.url.startswith(f"wss://{ROBOT}:")
    with link.far_side():
        with pytest.raises((InvalidHandshake, OSError)):
            websocket(daemon.url.replace("wss", "ws"), daemon.token)
        with pytest.raises(ssl.SSLError):
            served(daemon, ssl.TLSVersion.TLSv1_2)
        agent = Agent(daemon).open().use("ws").use("webtransport")
    offered = [each["binding"] for each in agent.ready["stream_endpoints"]]
    assert offered == ["webtransport", "ws", "inline"] and agent.observe()
    for name in ["identity.key", "authority.key"]:
        assert stat.S_IMODE((daemon.state_dir / name).stat().st_mode) == 0o600


def test_the_pin_outlives_renewals_and_restarts(new_daemon, new_remote, shim):
    daemon = new_daemon(TLS)
    offset = daemon.folder / "offset"
    # It starts six days ago, so that the renewal below gives a certificate that is good today.
    offset.write_text(str(-6 * DAY_S))
    daemon.start(["env", f"LD_PRELOAD={shim('clocks')}", f"WALL_OFFSET_FILE={offset}"])
    pinned, first = daemon.status()["connection_string"], served(daemon)
    agent, remote = Agent(daemon).open(None), new_remote(pinned, daemon.token, "webtransport")
    assert agent.endpoint("webtransport")["x-awpd.certificate_sha256"] == sha256(first)
    offset.write_text("0")
    changed = agent.event("x-awpd.certificate_changed")["detail"]
    assert changed["x-awpd.certificate_sha256"] == sha256(served(daemon)) != sha256(first)
    assert agent.use("webtransport").observe() and remote.watch(0.1)["error"] is None

    # A robot without a battery wakes up decades ago.
    offset.write_text(str(-20_000 * DAY_S))
    wait_until(
        lambda: x509.load_der_x509_certificate(served(daemon)).not_valid_after_utc.year < 2000
    )
    daemon.command("kick")
    assert new_remote(pinned, daemon.token, "webtransport").watch(0.1)["error"] is None
    copied = daemon.ca_file.rename(daemon.folder / "copied.crt")
    daemon.terminate()
    assert daemon.start().status()["connection_string"].split("#")[1] == pinned.split("#")[1]
    websocket(daemon.url, daemon.token, copied).close()
    daemon.terminate()
    (daemon.state_dir / "authority.key").unlink()
    websocket(daemon.start().url, daemon.token, daemon.ca_file).close()
    with pytest.raises(ssl.SSLCertVerificationError):
        websocket(daemon.url, daemon.token, copied)


def sha256(certificate):
    return hashlib.sha256(certificate).hexdigest()


def test_a_client_sends_its_token_to_no_other_key_and_never_in_the_clear(new_daemon, new_remote):
    daemon, other = new_daemon(TLS).start(), new_daemon(TLS).start()
    wrong_pin = other.status()["connection_string"].split("#")[1]
    for url, words in [
        (f"{daemon.url}#{wrong_pin}", "not the pinned one"),
        (daemon.url, "no trusted authority"),
        (
            daemon.url.replace("wss://127.0.0.1", "ws://127.0.0.1") + f"#{wrong_pin}",
            "checks no key",
        ),
        (f"{daemon.url}/?token={daemon.token}", "not of the form"),
    ]:
        error = new_remote(url, daemon.token).connected["error"]
        assert words in error and daemon.token not in error
    assert daemon.status()["sessions"] == []
    assert (
        new_remote(daemon.url, daemon.token, CA_FILE=daemon.ca_file).connected["binding"] == "shm"
    )


def test_a_client_refuses_plain_text_off_loopback(new_remote, link):
    refused = new_remote(f"ws://{ROBOT}:8710", "token", wrapper=link.agents)
    assert "in the clear" in refused.connected["error"]


def test_the_users_certificate_is_served_and_read_again_when_it_changes(new_daemon, new_remote):
    daemon = new_daemon(OWN_FILES)
    daemon.ca_file, files = daemon.folder / "lab.pem", ["robot.pem", "robot.key"]
    authority = Authority(daemon.ca_file)
    old = authority.issue(rsa.generate_private_key(65537, 2048))
    new = authority.issue(ec.generate_private_key(ec.SECP256R1()))
    for name, pem in zip(files, old, strict=True):
        (daemon.folder / name).write_bytes(b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"))
    status = daemon.start().status()
    assert status["connection_string"] == daemon.url
    agent, first = Agent(daemon).open(None).use("webtransport"), served(daemon)
    assert first == ssl.PEM_cert_to_DER_cert(old[0].decode())

    (daemon.folder / files[0]).write_bytes(new[0])
    wait_until(lambda: "stays as it was" in daemon.log(), what="the half-made change to be seen")
    assert "its own key" in awpd("check", daemon.folder / "awpd.toml", check=False).stderr
    assert served(daemon) == first
    (daemon.folder / files[1]).write_bytes(new[1])
    agent.event("x-awpd.certificate_changed")
    assert served(daemon) == ssl.PEM_cert_to_DER_cert(new[0].decode())
    assert agent.observe() and daemon.status()["gateway_pid"] == status["gateway_pid"]
    remote = new_remote(daemon.url, daemon.token, "webtransport", SSL_CERT_FILE=daemon.ca_file)
    assert remote.watch(0.1)["error"] is None
    assert all(pem.splitlines()[1].decode() not in daemon.log() for pem in (old[1], new[1]))
