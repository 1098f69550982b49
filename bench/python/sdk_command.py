"""Times a setpoint from rest until an observation shows motion, through AWP's own SDK."""

import asyncio
import json
import os
import random
from time import perf_counter_ns

from awp.aio import AsyncClient
from awp.client import ClientConnection, Event, FrameReceived
from timing import report

RESTING_MPS = 1e-9


def speed_mps(event: Event) -> float | None:
    if not isinstance(event, FrameReceived):
        return None
    return abs(float(json.loads(event.frame.payload)["v_mps"][0]))


async def start() -> AsyncClient:
    agent = {"name": "bench", "version": "0", "vendor": "awpd"}
    connection = ClientConnection(agent, ["proprio/json"], validate=False)
    client = AsyncClient(connection, os.environ["WORLD_URL"], token=os.environ["WORLD_TOKEN"])
    await client.connect()
    channels = (await client.initialize())["observation_channels"]
    rate_hz = next(each["rate_hz"] for each in channels if each["id"] == "proprio")
    subscribe = [{"channel": "proprio", "rate_hz": rate_hz}]
    await client.open_session("streaming", embodiment="arm_01", subscribe=subscribe)
    await client.wait_for(lambda event: isinstance(event, FrameReceived))
    await client.submit("servo", {}, basis=client.latest["proprio"].frame)
    return client


async def sample_ns(client: AsyncClient) -> int:
    await client.ping()
    while True:
        await client.command("servo_arm", {"v_mps": [0, 0, 0]})
        # Of no fixed length, so that the setpoint falls anywhere in the world's period.
        await asyncio.sleep(random.uniform(0.01, 0.02))
        if (speed_mps(client.latest["proprio"]) or 0) < RESTING_MPS:
            break
    began_ns = perf_counter_ns()
    await client.command("servo_arm", {"v_mps": [random.choice([-0.1, 0.1]), 0, 0]})
    await client.wait_for(lambda event: (speed_mps(event) or 0) > RESTING_MPS)
    return perf_counter_ns() - began_ns


loop = asyncio.new_event_loop()
client = loop.run_until_complete(start())
report(lambda: loop.run_until_complete(sample_ns(client)))
loop.run_until_complete(client.aclose())
