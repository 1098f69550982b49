"""A lockstep daemon's config, and a plain agent that ticks."""

import json

from harness.agent import TERMINAL, Agent

LOW = [0.2, -1.0, 0, 2.1, -1.0, 0, 0]


def config(lockstep="", robot="", audit=""):
    return f"""mode = "lockstep"
[lockstep]
{lockstep}
[audit]
{audit}
[[robot]]
initial_states.low = {LOW}
sim.noise_rad = 0.0005
{robot}
"""


class Ticker(Agent):
    def open(self, embodiment="arm_01", subscribe=("proprio", "arm_state"), **params):
        return super().open(embodiment, subscribe, **params)

    @property
    def now(self):
        return self.received[-1]["tick"] if self.received else self.ready["tick"]

    def start_tick(self, count=1):
        """Returns the id to wait for with `answer`."""
        self.calls += 1
        params = {"expected_tick": self.now, "count": count}
        self.send(id=self.calls, method="world.tick", params=params)
        return self.calls

    def tick(self, count=1):
        return self.answer(self.start_tick(count))["tick"]

    def submit(self, type, params=None, **fields):
        self.actions += 1
        fields = {"action_id": f"a{self.actions}", "type": type, "params": params or {}, **fields}
        return self.call("action.submit", **fields)["action_id"]

    def finish(self, action_id):
        while not any(each["state"] in TERMINAL for each in self.statuses(action_id)):
            self.tick(25)
        return self.outcome(action_id)

    def proprio(self):
        return json.loads(self.newest("proprio")["payload"])
