<?xml version="1.0"?>
<!-- A small planar arm, so that its joint limits bind before the tip's do. -->
<robot name="two_joints">
  <link name="base"/>
  <link name="upper"/>
  <link name="lower"/>
  <link name="tip"/>
  <joint name="j1" type="revolute">
    <parent link="base"/>
    <child link="upper"/>
    <origin xyz="0 0 0.2"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.0" upper="2.0" velocity="1.0" effort="10"/>
  </joint>
  <joint name="j2" type="revolute">
    <parent link="upper"/>
    <child link="lower"/>
    <origin xyz="0.1 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.0" upper="2.0" velocity="1.0" effort="10"/>
  </joint>
  <joint name="tip_mount" type="fixed">
    <parent link="lower"/>
    <child link="tip"/>
    <origin xyz="0.1 0 0"/>
  </joint>
</robot>
