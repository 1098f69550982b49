//! The control cycle on virtual time, against a robot that records every command.

mod kinematics;
mod limits;
mod moves;
mod rig;
mod setpoints;
mod stops;
