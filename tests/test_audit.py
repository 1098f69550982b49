"""The audit log holds everything, keeps no secret, and shows tampering."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from harness.agent import Agent, AwpError, pose
from harness.daemon import awpd, mock_config, wait_until


def live_log(daemon, agent):
    return daemon.audit_dir / f"{agent.ready['session_id']}.jsonl"


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def closed_log(daemon):
    agent = Agent(daemon).open()
    agent.outcome(agent.submit("stop"))
    agent.close()
    daemon.terminate()
    return live_log(daemon, agent)


def test_no_secret_reaches_a_log(daemon):
    agent = Agent(daemon).open()
    secrets = [daemon.token, agent.ready["session_token"]]
    for secret in secrets:
        agent.outcome(agent.submit("stop", action_id=f"oops {secret}"))
        agent.socket.send("{ not JSON " + secret)
    agent.socket.close()
    Agent(daemon).resume(agent).close()
    daemon.terminate()
    text = live_log(daemon, agent).read_text() + daemon.log()
    assert "oops [redacted:sha256:" in text
    assert not any(secret[8:] in text for secret in secrets)
    private = [daemon.state_dir / name for name in ("agent.token", "approver.token")]
    assert all(path.stat().st_mode & 0o777 == 0o600 for path in [*private, live_log(daemon, agent)])


@pytest.mark.parametrize(
    ("tamper", "line"),
    [
        (lambda lines: lines.__setitem__(4, lines[4].replace("world", "agent", 1)), 6),
        (lambda lines: lines.pop(4), 5),
        (lambda lines: lines.insert(4, lines.pop(5)), 5),
        (lambda lines: lines.pop(0), 1),
        (lambda lines: lines.insert(3, "junk\n"), 4),
    ],
    ids=["changed", "removed", "reordered", "beheaded", "junk"],
)
def test_verify_names_the_file_and_line_of_a_break(closed_log, tamper, line):
    assert ", closed" in awpd("audit", "verify", closed_log.parent).stdout
    lines = closed_log.read_text().splitlines(keepends=True)
    tamper(lines)
    closed_log.write_text("".join(lines))
    done = awpd("audit", "verify", closed_log.parent, check=False)
    assert done.returncode == 1 and f"{closed_log}, line {line}:" in done.stderr, done.stderr


def test_a_torn_last_record_is_recovered(daemon, closed_log):
    *whole, last = closed_log.read_bytes().splitlines(keepends=True)
    closed_log.write_bytes(b"".join(whole) + last[:30])
    assert "not closed" in daemon.command("audit", "verify").stdout
    daemon.start().terminate()
    assert ", closed" in daemon.command("audit", "verify").stdout
    recovery, close = records(closed_log)[len(whole) :]
    assert (recovery["body"]["torn_bytes"], close["body"]["reason"]) == (30, "interrupted")


def test_a_crash_before_a_file_had_its_name_loses_no_log_and_leaves_nothing(daemon, closed_log):
    archive, whole = daemon.audit_dir / "archive", closed_log.read_bytes()
    (archive / f"{closed_log.stem}.new").write_bytes(whole[:-300])
    closed_log.unlink()
    (archive / "s_0000000000000001.new").write_bytes(b"")
    (daemon.state_dir / "flights" / ".unfinished").write_bytes(b"half")
    daemon.start()
    wait_until(lambda: ", closed" in daemon.command("audit", "verify").stdout)
    daemon.terminate()
    assert closed_log.read_bytes().startswith(whole[: whole.rindex(b"\n", 0, -300)])
    assert not [*archive.iterdir(), *(daemon.state_dir / "flights").iterdir()]


def test_no_frame_is_lost_or_doubled_when_the_gateway_is_killed(new_daemon, start_policy):
    daemon = new_daemon(mock_config(safety="stream_watchdog_ms = 2000")).start()
    start_policy(daemon, "stream", "0.1", "0")
    gateway = daemon.status()["gateway_pid"]
    os.kill(gateway, signal.SIGSTOP)
    (log,) = daemon.audit_dir.glob("*.jsonl")
    written = log.read_text().count('"obs.frame"')
    cycle = daemon.status()["cycle"]
    wait_until(lambda: daemon.status()["cycle"] > cycle + 200)
    os.kill(gateway, signal.SIGKILL)
    wait_until(lambda: ", closed" in daemon.command("audit", "verify").stdout)
    seqs = [
        each["body"]["seq"] for each in records(log) if each["body"].get("method") == "obs.frame"
    ]
    assert seqs == list(range(1, len(seqs) + 1)) and len(seqs) >= written + 200


def test_one_chain_runs_through_rotated_and_compressed_files(new_daemon, start_policy):
    config = mock_config(safety="stream_watchdog_ms = 2000", top="[audit]\nsegment_mb = 1")
    daemon = new_daemon(config).start()
    start_policy(daemon, "stream", "0.01", "0")

    def packed():
        daemon.command("audit", "verify")  # It holds at every moment of a rotation too.
        found = sorted(daemon.audit_dir.glob("archive/*/*.zst"))
        return len(found) >= 3 and found

    segments = wait_until(packed, 60)
    daemon.terminate()
    assert ", closed" in daemon.command("audit", "verify").stdout
    assert all(segment.stat().st_size < 300_000 for segment in segments)
    assert len([path for path in daemon.audit_dir.iterdir() if path.is_file()]) == 1
    segments[1].unlink()
    assert "segment 2 is missing" in daemon.command("audit", "verify", check=False).stderr


def test_only_configured_retention_deletes_and_only_the_oldest_closed_logs(new_daemon):
    daemon = new_daemon().start()

    def session_of(size_kb):
        agent = Agent(daemon).open(None, ())
        for _ in range(size_kb // 50):
            agent.call("ping", origin_ns=0, **{"x-padding": os.urandom(25_000).hex()})
        return agent

    logs = []
    for _ in range(4):
        agent = session_of(400)
        agent.close()
        logs.append(live_log(daemon, agent))
    daemon.terminate()
    # One of them has had its only segment archived.
    (archived := daemon.audit_dir / "archive" / logs[0].stem).mkdir()
    logs[0].rename(archived / "000001.jsonl")
    logs[0] = archived / "000001.jsonl.zst"
    (notes := daemon.audit_dir / "notes.txt").write_text("mine")
    os.utime(notes, (0, 0))
    daemon.start()
    wait_until(logs[0].exists)
    time.sleep(1.5)
    daemon.terminate()
    assert all(log.exists() for log in logs)

    daemon.config = "[audit]\nkeep_mb = 1"
    daemon.start()
    wait_until(lambda: "deleted the 2 oldest" in daemon.log())
    assert [log.exists() for log in logs] == [False, False, True, True]
    assert notes.exists() and not archived.exists()
    assert "2 chain(s) checked" in daemon.command("audit", "verify").stdout


@pytest.mark.slow
def test_retention_spares_an_open_log_of_any_size(new_daemon, start_policy):
    config = mock_config(safety="stream_watchdog_ms = 2000", top="[audit]\nkeep_mb = 1")
    daemon = new_daemon(config).start()
    Agent(daemon).open(None).close()
    start_policy(daemon, "stream", "0.01", "0")
    wait_until(lambda: "deleted the 1 oldest" in daemon.log(), 90)
    daemon.terminate()
    said = daemon.command("audit", "verify").stdout
    assert ", closed" in said and "1 chain(s) checked" in said


def test_below_the_disk_floor_new_motion_is_refused_and_a_stop_is_not(new_daemon, tmp_path):
    floor_mb = shutil.disk_usage(tmp_path).total // 10**6 + 1
    daemon = new_daemon(f"[audit]\nmin_free_mb = {floor_mb}").start()
    agent = Agent(daemon).open()
    with pytest.raises(AwpError) as error:
        agent.submit("move_to_pose", pose(0.1, 0, 0.4))
    assert error.value.code == 3002 and "min_free_mb" in error.value.data["detail"]
    assert agent.outcome(agent.submit("stop")) == ("completed", None)
    assert daemon.status()["audit"]["room_mb"] == 0


def hold_the_audit_lock(daemon):
    """The writer waits for this lock, as it would for a stalled disk."""
    daemon.audit_dir.mkdir(parents=True)
    script = "echo held; cat"
    holder = subprocess.Popen(
        ["flock", daemon.audit_dir, "sh", "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    holder.stdout.readline()
    return holder


@pytest.mark.parametrize(
    "until_stopped", [False, pytest.param(True, marks=[pytest.mark.slow, pytest.mark.timeout(300)])]
)
def test_a_stalled_writer_is_ridden_out_then_stops_the_arm_and_loses_nothing(
    new_daemon, start_policy, until_stopped
):
    daemon = new_daemon(
        mock_config(safety="stream_watchdog_ms = 2000", top="[audit]\nsegment_mb = 500")
    )
    holder = hold_the_audit_lock(daemon)
    policy = start_policy(daemon.start(), "stream", "0.01", "0")
    time.sleep(11)
    assert daemon.status()["state"] == "moving" and not list(daemon.audit_dir.glob("*.jsonl"))
    if until_stopped:
        assert "the audit log cannot keep up" in policy.stdout.readline()
        daemon.wait_for_state("idle")
    holder.communicate()
    daemon.terminate()
    (log,) = daemon.audit_dir.glob("*.jsonl")
    seqs = [
        each["body"]["seq"] for each in records(log) if each["body"].get("method") == "obs.frame"
    ]
    assert len(seqs) > 5000 and seqs == list(range(1, len(seqs) + 1))
