//! The control cycle on virtual time, against a robot that records every command.

mod chunks;
mod descriptions;
mod hostile;
mod impedance;
mod kinematics;
mod limits;
mod moves;
mod random_robot;
mod rig;
mod setpoints;
mod stops;
