"""Two network namespaces and the link between them, and the Rust client on the far side."""

import contextlib
import ctypes
import json
import os
import subprocess

from harness.daemon import BINARIES

ROBOT, AGENT = "192.0.2.1", "192.0.2.2"
NETWORK = f'[network]\naddress = "{ROBOT}"\n'
CLONE_NEWNET = 0x40000000


def enter(namespace):
    assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0


@contextlib.contextmanager
def inside(pid):
    """Sockets that are made meanwhile stay in that process's namespace."""
    with open("/proc/thread-self/ns/net") as home, open(f"/proc/{pid}/ns/net") as away:
        enter(away)
        try:
            yield
        finally:
            enter(home)


class Piped:
    def __init__(self, command, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self.process = subprocess.Popen(command, **pipes, **options)

    def say(self, line):
        self.process.stdin.write(line + "\n")

    def hear(self):
        return self.process.stdout.readline().strip()

    def destroy(self):
        self.process.kill()
        self.process.communicate()


class Link(Piped):
    def __init__(self):
        super().__init__(["unshare", "--net", BINARIES / "awpd-test-link"])
        agents = self.hear()
        assert agents, "network namespaces need root; `tests/run` makes do with a user namespace"
        self.robot, self.agents = (
            ["nsenter", "--net", "--target", str(pid)] for pid in (self.process.pid, agents)
        )

    def set(self, **conditions):
        self.say(json.dumps(conditions))
        assert self.hear() == "ok"

    def near_side(self):
        return inside(self.robot[-1])

    def far_side(self):
        return inside(self.agents[-1])

    def ip(self, *arguments):
        subprocess.run([*self.agents, "ip", *arguments], check=True)


class Remote(Piped):
    """`tests/policy`'s remote policy."""

    def __init__(self, url, token, binding=None, wrapper=(), **variables):
        command = [*wrapper, BINARIES / "awpd-test-remote", *([binding] if binding else [])]
        variables = {name: str(value) for name, value in variables.items()}
        variables |= {"AWPD_URL": url, "AWPD_TOKEN": token}
        super().__init__(command, env=os.environ | variables, stderr=subprocess.DEVNULL)
        self.connected = self.report()

    def swing(self, seconds, sensor=""):
        self.say(f"swing {seconds} {sensor}".strip())
        assert (line := self.hear()) == "moving", line

    def watch(self, seconds, sensor=""):
        self.say(f"watch {seconds} {sensor}".strip())
        return self.report()

    def report(self):
        return json.loads(self.hear())
