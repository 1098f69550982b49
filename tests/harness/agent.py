"""A plain AWP agent that sends whatever a test tells it to, on any binding."""

import base64
import contextlib
import json
import struct
import threading
import time

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from harness import tls
from harness.daemon import wait_until
from harness.frames import binary_frame, parse_frame
from harness.shm import Attachment
from harness.webtransport import WebTransport

MODALITIES = ["proprio/json", "text/event+json", "x-awpd.proprio"]
MODALITIES += ["image/raw", "image/jpeg", "pointcloud/xyz32", "tensor/raw"]
BINDINGS = ["inline", "ws", "webtransport", "shm"]
TERMINAL = {"rejected", "completed", "failed", "preempted", "cancelled"}
KINDS = {"q_rad": 1, "dq_radps": 2, "twist": 3, "pose": 4}


class AwpError(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.code, self.data = error["code"], error["data"]


def pose(*p_m):
    return {"pose": {"frame": "base", "p_m": p_m, "q": [0, 0, 0, 1]}}


def packed_setpoint(key, values):
    return struct.pack(f"<QBB6x{len(values)}d", 0, KINDS[key], len(values), *values)


def websocket(url, token, ca_file=None, **options):
    if url.startswith("wss"):
        options["ssl"] = tls.context(ca_file)
    headers = {"Authorization": f"Bearer {token}"} if token else None
    options = {
        "subprotocols": ["awp"],
        "ping_interval": None,
        "proxy": None,
        "max_size": None,
        **options,
    }
    return connect(url, additional_headers=headers, close_timeout=1, **options).__enter__()


class Agent:
    def __init__(self, daemon, pings=True, token=None, name="tests"):
        self.ca_file = daemon.ca_file
        self.socket = websocket(daemon.url, token or daemon.token, self.ca_file)
        self.pings = pings
        self.answers, self.notes, self.latest, self.received = {}, [], {}, []
        self.calls = self.actions = self.seq = 0
        self.ready = self.stream = self.attachment = None
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()
        agent = {"name": name, "version": "0", "vendor": "awpd"}
        self.manifest = self.call(
            "initialize", protocol_versions=["0.1"], agent=agent, consumes_modalities=MODALITIES
        )

    def _read(self):
        pinged = time.monotonic()
        with contextlib.suppress(ConnectionClosed):
            while True:
                if self.pings and self.ready and time.monotonic() - pinged > 0.1:
                    pinged = time.monotonic()
                    self.send(id="ping", method="ping", params={"origin_ns": 0})
                with contextlib.suppress(TimeoutError):
                    self._take(json.loads(self.socket.recv(0.05)))

    def _take(self, message):
        method, params = message.get("method"), message.get("params")
        if method == "ping":
            self.send(id=message["id"], result={**params, "receive_ns": 0, "transmit_ns": 0})
        elif method == "obs.frame":
            payload = base64.b64decode(params.pop("payload_b64"))
            self._take_frame(params | {"payload": payload, "via": "inline"})
        elif method:
            self.notes.append({"method": method, **params})
        else:
            self.answers[message["id"]] = message

    def _take_frame(self, frame):
        self.received.append({key: value for key, value in frame.items() if key != "payload"})
        if frame["seq"] > self.latest.get(frame["channel_id"], {"seq": 0})["seq"]:
            self.latest[frame["channel_id"]] = frame

    def _read_stream(self, stream):
        with contextlib.suppress(ConnectionClosed):
            while True:
                self._take_frame(parse_frame(stream.recv()) | {"via": "ws"})

    def send(self, **message):
        self.socket.send(json.dumps({"jsonrpc": "2.0", **message}))

    def answer(self, id):
        answer = wait_until(lambda: self.answers.pop(id, None), what=f"answer {id}")
        if "error" in answer:
            raise AwpError(answer["error"])
        return answer["result"]

    def call(self, method, /, **params):
        self.calls += 1
        self.send(id=self.calls, method=method, params=params)
        return self.answer(self.calls)

    def open(self, embodiment="arm_01", subscribe=("proprio",), **params):
        if embodiment:
            params["embodiment"] = embodiment
        channels = [each if isinstance(each, dict) else {"channel": each} for each in subscribe]
        mode = self.manifest["time_models"][0]
        return self._adopt(self.call("session.open", mode=mode, subscribe=channels, **params))

    def resume(self, old):
        self.seq, self.actions = old.seq, old.actions
        token = old.ready["session_token"]
        return self._adopt(self.call("session.resume", session_token=token, last_status_seq=0))

    def _adopt(self, ready):
        self.ready = ready
        self.channels = {
            each["channel"]: each["channel_id"] for each in ready["granted"]["channels"]
        }
        # The pong's stamp is at most as late as now, so this clock is never ahead.
        self.offset_ns = self.call("ping", origin_ns=0)["receive_ns"] - time.monotonic_ns()
        return self

    def clock_ns(self):
        return time.monotonic_ns() + self.offset_ns

    def newest(self, channel):
        """The newest frame so far, on whichever binding carries the channel."""
        channels = self.manifest["observation_channels"]
        declared = next(each for each in channels if each["id"] == channel)
        if self.attachment and declared["loss_class"] == "latest-wins":
            return self.attachment.read(declared)
        return self.latest.get(self.channels[channel])

    def frame(self, channel):
        """A frame that arrives after this call began, and was sampled no sooner."""
        began_ns = max(self.clock_ns(), (self.newest(channel) or {"ts_mono_ns": 0})["ts_mono_ns"])

        def found():
            return (frame := self.newest(channel)) and frame["ts_mono_ns"] > began_ns and frame

        return wait_until(found, what=channel)

    def observe(self, channel="proprio"):
        return json.loads(self.frame(channel)["payload"])

    def subscribe(self, *channels, **rate):
        wanted = [{"channel": channel, **rate} for channel in channels]
        granted = self.call("obs.subscribe", channels=wanted)["granted"]
        self.channels |= {each["channel"]: each["channel_id"] for each in granted}
        return self

    def submit(self, type, params=None, **fields):
        self.actions += 1
        fields = {"action_id": f"a{self.actions}", "type": type, "params": params or {}, **fields}
        while True:
            try:
                basis = {"basis_ts_mono_ns": self.clock_ns()}
                return self.call("action.submit", **(basis | fields))["action_id"]
            except AwpError as error:
                if "retry_after_ms" not in error.data:
                    raise
                time.sleep(error.data["retry_after_ms"] / 1000)

    def statuses(self, action_id):
        return [note for note in self.notes if note.get("action_id") == action_id]

    def wait_for(self, action_id, states=TERMINAL):
        def found():
            return next(
                (each for each in self.statuses(action_id) if each["state"] in states), None
            )

        return wait_until(found, what=f"{action_id} to be {states}")

    def outcome(self, action_id):
        status = self.wait_for(action_id)
        return status["state"], status.get("reason")

    def event(self, name, after=0):
        def found():
            return next((note for note in self.notes[after:] if note.get("event") == name), None)

        return wait_until(found, what=name)

    def endpoint(self, binding):
        return next(each for each in self.ready["stream_endpoints"] if each["binding"] == binding)

    def use(self, binding):
        endpoint, token = self.endpoint(binding), self.ready["session_token"]
        if binding == "ws":
            self.stream = websocket(endpoint["url"], token, self.ca_file)
            threading.Thread(target=self._read_stream, args=[self.stream], daemon=True).start()
            self.call("ping", origin_ns=0)
        elif binding == "webtransport":
            self.stream = WebTransport(endpoint["url"], self.ca_file, self._take_frame)
            assert self.stream.hello(token) == {"type": "ready"}
        elif binding == "shm":
            self.attachment = Attachment(endpoint["x-awpd.socket"], token)
        return self

    def command(self, payload, channel="servo_arm", ahead_s=0.0):
        """Sends bytes as a command frame, on the binding in use."""
        self.seq += 1
        frame = (self.channels[channel], self.seq, max(0, self.clock_ns() + int(ahead_s * 1e9)))
        if self.attachment:
            self.attachment.write_command(binary_frame(*frame, payload), "packed" in channel)
        elif self.stream:
            self.stream.send(binary_frame(*frame, payload))
        else:
            params = dict(zip(("channel_id", "seq", "ts_mono_ns"), frame, strict=True))
            params |= {"flags": 0, "payload_b64": base64.b64encode(payload).decode()}
            self.send(method="cmd.frame", params=params)

    def setpoint(self, key, values, packed=False, **options):
        if packed or self.attachment:
            self.command(packed_setpoint(key, values), "servo_arm_packed", **options)
        else:
            self.command(json.dumps({key: values}).encode(), **options)

    def hold(self, until, **setpoint):
        """Streams one JSON setpoint until `until()` holds."""
        payload = json.dumps(setpoint).encode()
        return wait_until(lambda: self.command(payload) or until(), what=setpoint)

    def refusal(self, type, params=None, **fields):
        """The code and detail of a submission that must be refused."""
        with pytest.raises(AwpError) as error:
            self.submit(type, params, **fields)
        return error.value.code, error.value.data["detail"]

    def stream_for(self, seconds, key, values, **options):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            self.setpoint(key, values, **options)
            time.sleep(0.005)

    def close(self):
        self.call("session.close")
        self.socket.close()
        if self.stream:
            self.stream.close()
