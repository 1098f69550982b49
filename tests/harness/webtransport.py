"""A client of the `webtransport` binding on aioquic, written from docs/webtransport-binding.md."""

import contextlib
import json
import socket
import struct
import threading
import time
from urllib.parse import urlsplit

from aioquic.h3 import events as h3
from aioquic.h3.connection import H3Connection
from aioquic.quic import events as quic
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection

from harness.daemon import is_readable, wait_until
from harness.frames import parse_frame


def record(body):
    return struct.pack("<I", len(body)) + body


class WebTransport:
    """Calls `take` with each frame, and with `via`: "datagram", or the id of its stream."""

    def __init__(self, url, ca_file, take=lambda frame: None, origin=None):
        url = urlsplit(url)
        self.take, self.peer = take, (url.hostname, url.port)
        self.status = self.ended = self.own_stream = None
        self.answers, self.resets, self.partial = [], [], {}
        self.lock, self.running = threading.RLock(), True
        options = {"alpn_protocols": ["h3"], "max_datagram_frame_size": 65536}
        config = QuicConfiguration(server_name=url.hostname, **options)
        config.load_verify_locations(str(ca_file))
        self.quic = QuicConnection(configuration=config)
        self.http = H3Connection(self.quic, enable_webtransport=True)
        self.socket = None
        self.rebind()
        with self.sending():
            self.quic.connect(self.peer, now=time.monotonic())
        threading.Thread(target=self._run, daemon=True).start()
        wait_until(lambda: self.http.received_settings or self.ended, what="HTTP/3 settings")
        if self.ended:
            raise ConnectionError(self.ended)
        path = url.path + (f"?{url.query}" if url.query else "")
        headers = {":method": "CONNECT", ":protocol": "webtransport", ":scheme": "https"}
        headers |= {":authority": url.netloc, ":path": path} | (
            {"origin": origin} if origin else {}
        )
        with self.sending():
            self.session = self.quic.get_next_available_stream_id()
            pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
            self.http.send_headers(self.session, pairs)
        wait_until(lambda: self.status, what="the response")

    def rebind(self, host=""):
        """Goes on from another port, or another address."""
        fresh = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        fresh.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        fresh.bind((host or ("127.0.0.1" if self.peer[0] == "127.0.0.1" else ""), 0))
        fresh.setblocking(False)
        with self.lock:
            self.socket = fresh

    @contextlib.contextmanager
    def sending(self):
        with self.lock:
            yield
            for datagram, address in self.quic.datagrams_to_send(time.monotonic()):
                with contextlib.suppress(OSError):
                    self.socket.sendto(datagram, address)

    def hello(self, session_token, version=1):
        with self.sending():
            self.own_stream = self.http.create_webtransport_stream(self.session)
        self.send_record(json.dumps({"version": version, "session_token": session_token}).encode())
        return wait_until(lambda: self.answers, what="the answer to hello")[0]

    def send(self, frame):
        with self.sending():
            self.http.send_datagram(self.session, frame)

    def send_record(self, body):
        with self.sending():
            self.quic.send_stream_data(self.own_stream, record(body))

    def close_reason(self):
        def closed():
            return [each for each in self.answers if each["type"] == "closed"]

        return wait_until(closed, what="the stream to close")[0]["reason"]

    def close(self):
        with self.sending():
            self.quic.close()
        self.running = False

    def _run(self):
        while self.running and not self.ended:
            is_readable(self.socket, 0.002)
            with self.sending():
                with contextlib.suppress(OSError):
                    for _ in range(8):
                        self.quic.receive_datagram(*self.socket.recvfrom(2048), time.monotonic())
                if (timer := self.quic.get_timer()) and timer <= time.monotonic():
                    self.quic.handle_timer(time.monotonic())
                while event := self.quic.next_event():
                    self._handle(event)
        self.socket.close()

    def _handle(self, event):
        if isinstance(event, quic.ConnectionTerminated):
            self.ended = event.reason_phrase or "closed"
        elif isinstance(event, quic.StreamReset):
            self.resets.append(event.stream_id)
            self.partial.pop(event.stream_id, None)
        if isinstance(event, quic.StreamDataReceived) and event.stream_id == self.own_stream:
            self.answers += map(json.loads, self._records(event))
            return
        for each in self.http.handle_event(event):
            if isinstance(each, h3.HeadersReceived):
                self.status = int(dict(each.headers)[b":status"])
            elif isinstance(each, h3.DatagramReceived):
                self.take(parse_frame(each.data) | {"via": "datagram"})
            elif isinstance(each, h3.WebTransportStreamDataReceived):
                for frame in self._records(each):
                    self.take(parse_frame(frame) | {"via": each.stream_id})

    def _records(self, event):
        held = self.partial.setdefault(event.stream_id, bytearray())
        held += event.data
        while len(held) >= 4 and len(held) >= (end := 4 + struct.unpack_from("<I", held)[0]):
            yield bytes(held[4:end])
            del held[:end]
