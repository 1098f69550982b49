<?xml version="1.0"?>
<!--
  awpd's built-in arm. It stands beside the default box, whose origin is `base`, and reaches all of
  the box with the tool pointing down, which is the identity orientation of `tool0`.

  The wrist is pitch, roll, yaw: it is singular only when rolled by 90 degrees, never with the tool down.
-->
<robot name="awpd_arm">
  <link name="base"/>
  <link name="turret"/>
  <link name="shoulder"/>
  <link name="upper_arm"/>
  <link name="forearm"/>
  <link name="wrist"/>
  <link name="knuckle"/>
  <link name="flange"/>
  <link name="tool0"/>

  <joint name="shoulder_yaw" type="revolute">
    <parent link="base"/>
    <child link="turret"/>
    <origin xyz="-0.95 0 0.3"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.8" upper="2.8" velocity="2.0" effort="300"/>
  </joint>
  <joint name="shoulder_pitch" type="revolute">
    <parent link="turret"/>
    <child link="shoulder"/>
    <origin xyz="0 0 0.15"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2.2" upper="0.8" velocity="2.0" effort="300"/>
  </joint>
  <joint name="shoulder_roll" type="revolute">
    <parent link="shoulder"/>
    <child link="upper_arm"/>
    <axis xyz="1 0 0"/>
    <limit lower="-2.8" upper="2.8" velocity="2.0" effort="150"/>
  </joint>
  <joint name="elbow" type="revolute">
    <parent link="upper_arm"/>
    <child link="forearm"/>
    <origin xyz="0.92 0 0"/>
    <axis xyz="0 1 0"/>
    <limit lower="0.1" upper="2.9" velocity="2.0" effort="150"/>
  </joint>
  <joint name="wrist_pitch" type="revolute">
    <parent link="forearm"/>
    <child link="wrist"/>
    <origin xyz="0.88 0 0"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2.8" upper="2.0" velocity="2.5" effort="30"/>
  </joint>
  <joint name="wrist_roll" type="revolute">
    <parent link="wrist"/>
    <child link="knuckle"/>
    <axis xyz="1 0 0"/>
    <limit lower="-1.45" upper="1.45" velocity="2.5" effort="30"/>
  </joint>
  <joint name="wrist_yaw" type="revolute">
    <parent link="knuckle"/>
    <child link="flange"/>
    <origin xyz="0 0 -0.08"/>
    <axis xyz="0 0 1"/>
    <limit lower="-3.0" upper="3.0" velocity="2.5" effort="30"/>
  </joint>
  <joint name="tool_mount" type="fixed">
    <parent link="flange"/>
    <child link="tool0"/>
    <origin xyz="0 0 -0.04"/>
  </joint>
</robot>
