<?xml version="1.0"?>
<!-- awpd's built-in gripper. Its one joint is the distance between the fingers. -->
<robot name="awpd_gripper">
  <link name="palm"/>
  <link name="finger"/>
  <joint name="width" type="prismatic">
    <parent link="palm"/>
    <child link="finger"/>
    <axis xyz="0 1 0"/>
    <limit lower="0" upper="0.08" velocity="0.1" effort="40"/>
  </joint>
</robot>
