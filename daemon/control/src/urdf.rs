//! Reads the chain from a URDF's root to its tip.

use crate::chain::{Chain, Pose, Segment};
use crate::model::{Joint, ModelError};
use crate::{MAX_JOINTS, Vector3};
use nalgebra::{Rotation3, Translation3};
use urdf_rs::{JointType, Robot};

/// A chain with the limits that its URDF gives. A limit that is missing is not finite or not
/// positive, and [`Model::new`](crate::model::Model::new) refuses it.
pub struct Description {
    pub chain: Chain,
    pub joints: Vec<Joint>,
    pub tip: String,
}

/// `tip` may be left out if the robot has one end. `base` defaults to a link called `base`, and
/// then to the root.
pub fn read(text: &str, tip: Option<&str>, base: Option<&str>) -> Result<Description, ModelError> {
    let robot = urdf_rs::read_from_string(text)
        .map_err(|error| ModelError(format!("this is not a valid URDF: {error}")))?;
    let tip = match tip {
        Some(tip) => tip,
        None => only_end(&robot)?,
    };
    let base =
        base.or_else(|| robot.links.iter().any(|link| link.name == "base").then_some("base"));
    // The pose of the link reached so far, in the last moving frame.
    let mut link_pose = match base {
        Some(base) => fixed_pose(&robot, base)?.inverse(),
        None => Pose::identity(),
    };
    let (mut segments, mut joints) = (Vec::new(), Vec::new());
    for joint in lineage(&robot, tip)? {
        link_pose *= origin(joint)?;
        if joint.joint_type == JointType::Fixed {
            continue;
        }
        let (limits, to_axis) = (limits(joint)?, z_to_axis(joint)?);
        segments.push(Segment { origin: link_pose * to_axis, sliding: limits.sliding });
        joints.push(limits);
        link_pose = Pose::identity() * to_axis.inverse();
    }
    if !(1..=MAX_JOINTS).contains(&joints.len()) {
        let count = joints.len();
        return Err(ModelError(format!(
            "{count} moving joints lead to link {tip:?}; set `tip` to a link with 1 to {MAX_JOINTS}"
        )));
    }
    Ok(Description { chain: Chain { segments, tool: link_pose }, joints, tip: tip.into() })
}

fn only_end(robot: &Robot) -> Result<&str, ModelError> {
    let names = robot.links.iter().map(|link| link.name.as_str());
    let ends: Vec<_> =
        names.filter(|name| robot.joints.iter().all(|joint| joint.parent.link != *name)).collect();
    match ends[..] {
        [end] => Ok(end),
        _ => {
            Err(ModelError(format!("the robot ends in the links {ends:?}; set `tip` to one link")))
        }
    }
}

/// The joints from the root to `link`.
fn lineage<'r>(robot: &'r Robot, link: &str) -> Result<Vec<&'r urdf_rs::Joint>, ModelError> {
    if robot.links.iter().all(|known| known.name != link) {
        let names: Vec<_> = robot.links.iter().map(|known| &known.name).collect();
        return Err(ModelError(format!("there is no link {link:?}; choose one of {names:?}")));
    }
    let above = |link: &str| robot.joints.iter().find(|joint| joint.child.link == link);
    let mut joints: Vec<_> = std::iter::successors(above(link), |joint| above(&joint.parent.link))
        .take(robot.joints.len() + 1)
        .collect();
    if joints.len() > robot.joints.len() {
        return Err(ModelError(format!("the joints above link {link:?} form a loop; break it")));
    }
    joints.reverse();
    Ok(joints)
}

fn fixed_pose(robot: &Robot, link: &str) -> Result<Pose, ModelError> {
    lineage(robot, link)?.into_iter().try_fold(Pose::identity(), |pose, joint| {
        if joint.joint_type != JointType::Fixed {
            return Err(ModelError(format!(
                "link {link:?} moves with joint {:?}; set `base_link` to a link that is fixed",
                joint.name
            )));
        }
        Ok(pose * origin(joint)?)
    })
}

fn origin(joint: &urdf_rs::Joint) -> Result<Pose, ModelError> {
    let (xyz, [roll, pitch, yaw]) = (*joint.origin.xyz, *joint.origin.rpy);
    if !xyz.iter().chain(&[roll, pitch, yaw]).all(|value| value.is_finite()) {
        return Err(ModelError(format!("joint {:?} needs a finite origin", joint.name)));
    }
    Ok(Pose::from_parts(Translation3::from(xyz), Rotation3::from_euler_angles(roll, pitch, yaw)))
}

fn z_to_axis(joint: &urdf_rs::Joint) -> Result<Rotation3<f64>, ModelError> {
    let z = Vector3::from(*joint.axis.xyz)
        .try_normalize(1e-9)
        .filter(|axis| axis.norm().is_finite())
        .ok_or_else(|| {
            ModelError(format!("joint {:?} needs an axis that is not zero", joint.name))
        })?;
    let x = z.cross(&Vector3::ith(z.iamin(), 1.0)).normalize();
    Ok(Rotation3::from_basis_unchecked(&[x, z.cross(&x), z]))
}

fn limits(joint: &urdf_rs::Joint) -> Result<Joint, ModelError> {
    let name = &joint.name;
    let range = (joint.limit.lower, joint.limit.upper);
    let (sliding, (min, max)) = match &joint.joint_type {
        _ if joint.mimic.is_some() => {
            return Err(ModelError(format!("joint {name:?} mimics another; set `tip` above it")));
        }
        JointType::Revolute => (false, range),
        JointType::Prismatic => (true, range),
        other => {
            return Err(ModelError(format!(
                "joint {name:?} is {other:?}; use revolute, prismatic and fixed joints"
            )));
        }
    };
    Ok(Joint {
        name: name.clone(),
        sliding,
        min,
        max,
        max_velocity: joint.limit.velocity,
        max_acceleration: joint.limit.acceleration,
        max_jerk: joint.limit.jerk,
        max_tracking_error: if sliding { 0.02 } else { 0.1 },
    })
}
