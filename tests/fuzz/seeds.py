"""`python -m fuzz.seeds DIR`: records real sessions, as each target's first inputs."""

import json
import struct
import sys
import tempfile
from pathlib import Path

import msgpack
from harness import lockstep
from harness.agent import Agent, packed_setpoint, pose
from harness.daemon import Daemon
from harness.frames import binary_frame

SETPOINTS = [("q_rad", lockstep.LOW), ("dq_radps", [0.1] * 7), ("twist", [0.1] * 6)]
SETPOINTS += [("pose", [0, 0.01, 0.4, 0, 0, 0, 1])]
TASK = {"content": [{"type": "text", "text": "reach"}]}


def record(config, act):
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(Path(folder), config).start()
        try:
            act(daemon).close()
            daemon.terminate()
        finally:
            daemon.destroy()
        (log,) = daemon.audit_dir.glob("*.jsonl")
        return log.read_text().splitlines(keepends=True)


def stream(daemon):
    agent = Agent(daemon).open(subscribe=["proprio_packed"], task=TASK, admin=["reset"])
    agent.wait_for(agent.submit("servo"), ["executing"])
    agent.setpoint("dq_radps", [0.1] * 7)
    agent.subscribe("awp.tf", "arm_state", rate_hz=5)
    agent.submit("move_to_pose", pose(0.1, 0, 0.4), preempt="blend")
    agent.submit("move_joints", {"q_rad": lockstep.LOW}, preempt="queue", deadline_ms=900)
    agent.submit("follow_chunk", {"q_rad": [lockstep.LOW] * 3, "dt_ms": 400})
    agent.call("action.cancel", action_id=agent.submit("park"))
    agent.call("task.update", task=TASK)
    agent.call("session.transfer", expires_in_ms=5000)
    agent.call("world.reset", seed=1)
    return agent


def tick(daemon):
    agent = lockstep.Ticker(daemon).open(seed=5, task=TASK, admin=["reset"])
    agent.submit("move_to_pose", pose(0.1, 0, 0.4))
    agent.tick(3)
    agent.call("world.reset")
    return agent


def calls(lines):
    """On the control target's clock, which needs no basis."""
    for each in map(json.loads, lines):
        if each["direction"] == "agent" and each["kind"] == "message":
            each["body"].get("params", {}).pop("basis_ts_mono_ns", None)
            yield json.dumps(each["body"], separators=(",", ":"))


def of_kinds(lines, most):
    """The first few of each kind, since short inputs mutate faster."""
    seen = dict.fromkeys(most, 0)
    for line in lines:
        kind = json.loads(line)["kind"]
        seen[kind] = seen.get(kind, 0) + 1
        if seen[kind] <= most.get(kind, 0):
            yield line


def main(out):
    streamed = record('profile = "core"\n[audit]\npayloads = true', stream)
    ticked = record(lockstep.config("tick_ms = 2", audit="payloads = true"), tick)
    plain = record("", lambda daemon: Agent(daemon).open(None, ()))
    frames = [binary_frame(1, seq, 0, packed_setpoint(*it)) for seq, it in enumerate(SETPOINTS, 1)]
    slots = [struct.pack("<QQ", 2 * n, len(it)) + it for n, it in enumerate(frames, 1)]
    inline = {"flags": 0, "channel_id": 1, "seq": 1, "ts_mono_ns": 0, "payload_b64": "e30="}
    said = list(calls(streamed))
    standing = {"scope": {"type": "park", "predicate": {"type": "object"}}, "expires_at_ns": 10**10}
    decision = {"approval_id": "ap_3b9aca00", "decision": "approve", "standing": standing}
    park = {"action_id": "p", "type": "park", "params": {}}
    approving = [
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        for method, params in [("action.submit", park), ("safety.approval.respond", decision)]
    ]
    approval = [*said[:2], "!" + said[0], approving[0], "!" + approving[1]]
    kept = {"header": 1, "message": 6, "frame": 4, "tape": 40}
    seeds = {
        "frames": [*frames, json.dumps(inline)],
        "control": ["\n".join(said), "\n".join(approval)],
        "attachment": [
            msgpack.packb({"type": "attach", "version": 1, "session_token": "awpd_x"}),
            *(slot.ljust(128, b"\0") * 8 for slot in slots),
            b"".join(slot.ljust(128, b"\0") for slot in slots),
        ],
        "audit": ["".join(plain), plain[0]],
        "bundle": [
            "".join(of_kinds(streamed, kept)),
            "".join(of_kinds(ticked, kept | {"message": 12, "input": 9, "tape": 6, "frame": 9})),
        ],
    }
    for target, inputs in seeds.items():
        (out / target).mkdir(parents=True, exist_ok=True)
        for number, each in enumerate(inputs):
            content = each.encode() if isinstance(each, str) else each
            (out / target / f"seed-{number}").write_bytes(content)
    (out / "settings.jsonl").write_text(streamed[0])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
