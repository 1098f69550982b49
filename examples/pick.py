"""Moves and the gripper: picks something up with the built-in arm, and puts it down elsewhere."""

import awpd

with awpd.connect(gripper=True) as robot:
    for y_m, opening in [(-0.1, 0.2), (0.1, 1.0)]:
        robot.move_to_pose([0.1, y_m, 0.3])
        robot.move_to_pose([0.1, y_m, 0.25], max_velocity_mps=0.1)
        robot.move_gripper(opening)
        robot.move_to_pose([0.1, y_m, 0.3])
    try:
        robot.move_to_pose([0.1, 0.1, -0.2])
    except awpd.Refused as refusal:
        print(refusal)
