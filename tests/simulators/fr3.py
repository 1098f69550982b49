"""franka-sim with its checks on. It first writes `fr3.urdf`, with a hand, for the daemon."""

import os
import re
import xml.etree.ElementTree as ET
from pathlib import Path

import mujoco
from franka_sim import FrankaSimServer
from franka_sim.franka_protocol import RobotMode
from franka_sim.limits.checker import MotionLimitChecker
from franka_sim.robot_state import RobotState
from orders import obey

JOINT_REFLEX = 6
OBJECT_WIDTH_M = 0.03
HAND = """<link name="fr3_hand_tcp"/><link name="fr3_finger"/>
<joint name="fr3_tcp" type="fixed"><parent link="link8"/><child link="fr3_hand_tcp"/>
<origin xyz="0 0 0.1"/></joint>
<joint name="fr3_finger_joint1" type="prismatic"><parent link="link8"/><child link="fr3_finger"/>
<axis xyz="0 1 0"/><limit lower="0" upper="0.04" velocity="0.2" effort="100"/></joint></robot>"""


def write_models():
    source = Path(FrankaSimServer.DEFAULT_ARM_URDF).read_text()
    Path("fr3.urdf").write_text(re.sub("</robot>", HAND, source))
    robot = ET.fromstring(source)
    for link in robot.iter("link"):
        # Its meshes are not in the package.
        link[:] = link.findall("inertial")
    spec = mujoco.MjSpec.from_string(ET.tostring(robot, "unicode"))
    for joint in spec.joints:
        # With less, its explicit servo is unstable where two joints line up, as at its start.
        joint.armature, joint.damping = 0.5, 1.0
    spec.compile()
    Path("fr3.xml").write_text(spec.to_xml())
    os.environ["FR3_MJCF"] = "fr3.xml"


class Fr3:
    def __init__(self):
        self.seen, self.overlay, self.moves = [], {}, 0
        checks = {"enforce_motion_limits": True, "enforce_comm_constraints": True}
        self.sim = FrankaSimServer(host="127.0.0.1", gripper_object_width=OBJECT_WIDTH_M, **checks)
        report, pack = MotionLimitChecker.report, RobotState.pack_state

        def note(checker, violation, **options):
            self.seen.append(violation)
            report(checker, violation, **options)

        def pack_with_overlay(state):
            shown = object.__new__(RobotState)
            vars(shown).update(vars(state), state=state.state | self.overlay)
            return pack(shown)

        MotionLimitChecker.report, RobotState.pack_state = note, pack_with_overlay
        hand = self.sim.gripper_server.backend
        move = hand.move

        def count(*values):
            self.moves += 1
            return move(*values)

        hand.move = count

    def hand_moves(self):
        return self.moves

    def reflex(self):
        self.sim._abort_with_error(JOINT_REFLEX, "a test")

    def fault(self):
        """It has no user stop, so one is shown over an aborted motion."""
        self.reflex()
        self.overlay = {"robot_mode": RobotMode.kUserStopped.value}

    def press(self, newtons):
        self.overlay = {"O_F_ext_hat_K": [0, 0, newtons, 0, 0, 0]}

    def clear(self):
        self.overlay = {}

    def corrupt(self):
        self.sim.udp_socket.sendto(b"no state", (self.sim.client_address, self.sim.client_udp_port))

    def is_grasping(self):
        return self.sim.gripper_server.backend.is_grasped

    def is_listening(self):
        return self.sim.gripper_thread is not None

    def violations(self):
        return repr(" ".join(map(str, self.seen)))


write_models()
obey(fr3 := Fr3())
fr3.sim.start()
