"""Drives an arm from an openpi policy server. It needs the extra `awpd[openpi]`.

`request` and `chunk` hold all that depends on the model. Here its state and its actions are
absolute joint positions in radians, then the gripper's opening from 0 (closed) to 1.
"""

import argparse
import time
from typing import Any

import numpy as np
from openpi_client import image_tools
from openpi_client.websocket_client_policy import WebsocketClientPolicy

import awpd


def request(obs: awpd.Observation, frame: awpd.Frame, prompt: str) -> Any:
    return {
        "observation/image": image_tools.resize_with_pad(frame.data, 224, 224),
        "observation/state": np.array([*obs.q, obs.gripper]),
        "prompt": prompt,
    }


def chunk(answer: Any) -> awpd.Chunk:
    actions = answer["actions"]
    return awpd.Chunk(q=actions[:, :-1], gripper=actions[:, -1].clip(0, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--server", default="ws://127.0.0.1:8000")
    parser.add_argument("--camera", default="wrist", help="the id of one of the daemon's sensors")
    parser.add_argument("--rate-hz", type=float, default=50, help="of the model's actions")
    parser.add_argument("--seconds", type=float, default=10)
    arguments = parser.parse_args()

    policy = WebsocketClientPolicy(arguments.server)
    with awpd.connect(gripper=True) as robot:
        camera = robot.sensor(arguments.camera)
        ends_s = time.monotonic() + arguments.seconds

        def infer(obs: awpd.Observation) -> awpd.Chunk | None:
            if time.monotonic() > ends_s:
                return None
            return chunk(policy.infer(request(obs, camera.read(), arguments.prompt)))

        awpd.run_chunks(robot, infer, dt_s=1 / arguments.rate_hz)


if __name__ == "__main__":
    main()
