"""The example, with the real `openpi-client`, against a stand-in for its policy server."""

import threading
import time

import msgpack
import numpy as np
from harness.daemon import ROOT, sensor
from harness.python import Watcher, environment, run
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

SPEED_RADPS, DT_S, INFERENCE_S = 0.15, 0.02, 0.1


def from_wire(value):
    if b"__ndarray__" not in value:
        return value
    return np.frombuffer(value[b"data"], value[b"dtype"]).reshape(value[b"shape"])


def to_wire(array):
    fields = {b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}
    return {b"__ndarray__": True, **fields}


def test_the_arm_pauses_at_no_seam(new_daemon):
    requests = []

    def policy(socket):
        socket.send(msgpack.packb({}))
        try:
            for message in socket:
                requests.append(msgpack.unpackb(message, object_hook=from_wire))
                time.sleep(INFERENCE_S)
                actions = np.tile(requests[-1]["observation/state"], (50, 1)).astype(np.float32)
                actions[:, 6] += SPEED_RADPS * DT_S * np.arange(50)
                actions[:, -1] = 0.3
                socket.send(msgpack.packb({"actions": actions}, default=to_wire))
        except ConnectionClosed:
            pass

    daemon = new_daemon(sensor()).start().with_patterns("wrist")
    with serve(policy, "127.0.0.1", 0) as server, Watcher(daemon, rate_hz=200) as watcher:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
        example = [ROOT / ".venv-openpi/bin/python", ROOT / "examples/openpi_policy.py"]
        run(*example, "turn", "--server", url, "--seconds", 3, env=environment(daemon))

    assert len(requests) >= 5 and requests[-1]["prompt"] == "turn"
    assert requests[-1]["observation/image"].shape == (224, 224, 3)
    assert abs(requests[-1]["observation/state"][-1] - 0.3) < 0.02
    speeds = watcher.speeds(6)
    moving = np.flatnonzero(speeds > 0.9 * SPEED_RADPS)
    cruise = speeds[moving[0] : moving[-1]]
    print(f"{len(requests)} chunks; {cruise.min():.3f} to {cruise.max():.3f} rad/s")
    assert len(cruise) > 400 and cruise.min() > 0.5 * SPEED_RADPS
