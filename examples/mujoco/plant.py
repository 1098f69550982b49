"""An arm in MuJoCo, with gravity and a table, behind awpd's `external` driver."""

import argparse
import time
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

import awpd

BUILT_IN_URDF = Path(__file__).parents[2] / "daemon/control/robots/arm.urdf"
BUILT_IN_HOME_RAD = [0, -1.05143, 0, 2.02705, -0.97562, 0, 0]
PERIOD_S = 0.001
# Of each joint's position loop.
BANDWIDTH_RADPS = 60.0
LINK_RADIUS_M, TIP_RADIUS_M = 0.03, 0.01
FORCE_STEPS = 100


def build(urdf: Path, tip: str, table_m: float) -> Any:
    """The links become rods as dense as water. Only the tip collides."""
    spec = mujoco.MjSpec.from_file(str(urdf))
    spec.compiler.fusestatic = spec.compiler.discardvisual = False
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
    spec.option.timestep = PERIOD_S
    for body in spec.bodies[1:]:
        radius_m = TIP_RADIUS_M if body.name == tip else LINK_RADIUS_M
        body.add_geom(size=[radius_m, 0, 0], contype=int(body.name == tip), conaffinity=0)
        for child in body.bodies:
            if np.any(child.pos):
                tube = {"fromto": [0, 0, 0, *child.pos], "size": [LINK_RADIUS_M, 0, 0]}
                body.add_geom(type=mujoco.mjtGeom.mjGEOM_CAPSULE, contype=0, conaffinity=0, **tube)
    for joint in spec.joints:
        # The motor's, through its gears.
        joint.armature = 0.3
    table = {"pos": [0, 0, table_m - 0.05], "size": [0.6, 0.6, 0.05]}
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, **table)
    return spec.compile()


class Arm:
    def __init__(self, model: Any, tip: str, start: list[float]) -> None:
        self.model, self.data, self.tip = model, mujoco.MjData(model), model.body(tip).id
        self.data.qpos = start
        mujoco.mj_forward(model, self.data)
        self.held = np.array(start, dtype=float)
        self.fault: int | None = None
        self.jam: tuple[int, float] | None = None
        self.force_steps = 0

    def force_n(self) -> float:
        """Of contacts and pushes, as a sensor in the wrist would have it."""
        mujoco.mj_rnePostConstraint(self.model, self.data)
        return float(np.linalg.norm(self.data.cfrc_ext[self.tip, 3:]))

    def step(self, command: awpd.Command | None) -> None:
        model, data = self.model, self.data
        if command is not None and command.torque_nm is not None:
            data.qfrc_applied = data.qfrc_bias + command.torque_nm
        else:
            q, dq, ddq = (command.q, command.dq, command.ddq) if command else (self.held, 0, 0)
            ddq += BANDWIDTH_RADPS * (2 * (dq - data.qvel) + BANDWIDTH_RADPS * (q - data.qpos))
            mujoco.mj_mulM(model, data, data.qfrc_applied, ddq)
            data.qfrc_applied += data.qfrc_bias
        mujoco.mj_step(model, data)
        if command:
            self.held = data.qpos.copy()
        if self.jam:
            data.qpos[self.jam[0]], data.qvel[self.jam[0]] = self.jam[1], 0
        self.force_steps -= 1
        if self.force_steps == 0:
            data.xfrc_applied[self.tip] = 0

    def disturb(self, what: awpd.Disturbance) -> None:
        if what.kind == "push":
            self.data.qpos[what.index] += what.amount
            self.data.qvel[what.index] += what.speed
            self.held[what.index] += what.amount
        elif what.kind == "force":
            self.data.xfrc_applied[self.tip, 2], self.force_steps = what.amount, FORCE_STEPS
        elif what.kind == "jam":
            self.jam = what.index, float(self.data.qpos[what.index])
        else:
            self.fault, self.jam = what.index if what.kind == "fault" else None, None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--urdf", type=Path, default=BUILT_IN_URDF, help="of a chain, no meshes")
    parser.add_argument("--tip", default="tool0")
    parser.add_argument("--start", type=float, nargs="+", default=BUILT_IN_HOME_RAD)
    parser.add_argument("--table-m", type=float, default=0.2, help="the height of its top")
    arguments = parser.parse_args()

    model = build(arguments.urdf, arguments.tip, arguments.table_m)
    arm = Arm(model, arguments.tip, arguments.start)
    plant = awpd.Plant("arm_01", [model.joint(index).name for index in range(model.njnt)])
    due_s = time.monotonic()
    while True:
        reply = plant.exchange(arm.data.qpos, arm.data.qvel, force_n=arm.force_n(), fault=arm.fault)
        arm.step(reply.command)
        if reply.disturbance:
            arm.disturb(reply.disturbance)
        # Lost time is not made up.
        due_s = max(due_s + PERIOD_S, time.monotonic())
        time.sleep(max(due_s - time.monotonic(), 0))


if __name__ == "__main__":
    main()
