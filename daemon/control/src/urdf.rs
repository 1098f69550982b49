//! Reads serial chains out of a URDF.

mod guess;
mod xml;

use crate::chain::{Actuation, Chain, Pose};
use crate::model::{Follower, Joint, MAX_GUARDS, ModelError};
use crate::{MAX_JOINTS, Vector3};
use nalgebra::{Rotation3, Translation3};
use std::collections::HashSet;
use xml::RawJoint;

/// Joints that move in one chain, those that mimic another included.
const SEGMENTS_MAX: usize = 2 * MAX_JOINTS;

/// A robot with the limits that its URDF gives. A limit that is missing is not finite or not
/// positive, and [`Model::new`](crate::model::Model::new) refuses it.
pub struct Description {
    /// The tip's link and chain, and then those of each other guarded link.
    pub chains: Vec<(String, Chain)>,
    pub joints: Vec<Joint>,
    pub followers: Vec<Follower>,
    /// Why a limit is tighter than the joint's own.
    pub notes: Vec<String>,
}

pub struct Urdf {
    links: Vec<String>,
    joints: Vec<TreeJoint>,
}

struct TreeJoint {
    parent: String,
    child: String,
    raw: RawJoint,
}

/// A joint's position, as a line in the position of the joint that is commanded.
#[derive(Clone, Copy)]
struct Drive<'u> {
    leader: &'u TreeJoint,
    gain: f64,
    offset: f64,
}

impl Urdf {
    pub fn parse(text: &str) -> Result<Self, ModelError> {
        let (links, raw_joints) = xml::read(text)?;
        let (mut joints, mut names, mut children) = (Vec::new(), HashSet::new(), HashSet::new());
        for raw in raw_joints {
            let (parent, child) =
                (raw.required("parent.link")?.to_owned(), raw.required("child.link")?.to_owned());
            if let Some(link) = [&parent, &child].into_iter().find(|link| !links.contains(link)) {
                return Err(ModelError(format!(
                    "joint {:?} names the link {link:?}, which does not exist",
                    raw.name
                )));
            }
            if !names.insert(raw.name.clone()) || !children.insert(child.clone()) {
                return Err(ModelError(format!(
                    "joint {:?} repeats the name or the child link of another",
                    raw.name
                )));
            }
            joints.push(TreeJoint { parent, child, raw });
        }
        let urdf = Self { links, joints };
        urdf.joints.iter().try_for_each(|joint| urdf.drive(joint).map(drop))?;
        Ok(urdf)
    }

    /// The chain from the root to `tip`, which may be left out if the robot has one end. `base`
    /// defaults to a link called `base`, and then to the root.
    pub fn arm(
        &self,
        tip: Option<&str>,
        base: Option<&str>,
        guarded: &[String],
    ) -> Result<Description, ModelError> {
        let tip = match (tip, &self.ends()[..]) {
            (Some(tip), _) | (None, &[tip]) => tip,
            (None, ends) => {
                return Err(ModelError(format!(
                    "the robot ends in the links {ends:?}; set `tip` to one link"
                )));
            }
        };
        let base = base.or_else(|| self.links.iter().any(|link| link == "base").then_some("base"));
        let root = base
            .map(|base| self.fixed_pose(base))
            .transpose()?
            .unwrap_or_else(Pose::identity)
            .inverse();
        let mut leaders: Vec<&TreeJoint> = Vec::new();
        for joint in self.lineage(tip)?.into_iter().filter(|joint| joint.moves()) {
            let leader = self.drive(joint)?.leader;
            if !leaders.iter().any(|known| std::ptr::eq(*known, leader)) {
                leaders.push(leader);
            }
        }
        if !(1..=MAX_JOINTS).contains(&leaders.len()) {
            let count = leaders.len();
            return Err(ModelError(format!(
                "{count} moving joints lead to link {tip:?}; set `tip` to a link with 1 to {MAX_JOINTS}"
            )));
        }
        if guarded.len() >= MAX_GUARDS {
            return Err(ModelError(format!("`guard_links` may name {} links", MAX_GUARDS - 1)));
        }
        let links = [tip].into_iter().chain(guarded.iter().map(String::as_str));
        let chains = links.map(|link| {
            Ok((link.to_owned(), self.chain(link, root, &self.lineage(link)?, &leaders)?))
        });
        self.describe(chains.collect::<Result<_, ModelError>>()?, &leaders)
    }

    /// One joint by itself, with the joints that mimic it.
    pub fn gripper(&self, name: &str) -> Result<Description, ModelError> {
        let joint = self.joint(name).filter(|joint| joint.moves());
        let joint = joint.ok_or_else(|| {
            ModelError(format!("there is no moving joint {name:?} for the gripper"))
        })?;
        let leader = self.drive(joint)?.leader;
        if !std::ptr::eq(joint, leader) {
            return Err(ModelError(format!(
                "joint {name:?} mimics {:?}; name that one",
                leader.raw.name
            )));
        }
        let chain = self.chain(&joint.child, Pose::identity(), &[joint], &[joint])?;
        self.describe(vec![(joint.child.clone(), chain)], &[joint])
    }

    fn joint(&self, name: &str) -> Option<&TreeJoint> {
        self.joints.iter().find(|joint| joint.raw.name == name)
    }

    fn ends(&self) -> Vec<&str> {
        let parents: HashSet<_> = self.joints.iter().map(|joint| &joint.parent).collect();
        self.links.iter().filter(|link| !parents.contains(link)).map(String::as_str).collect()
    }

    /// The joints from the root to `link`.
    fn lineage(&self, link: &str) -> Result<Vec<&TreeJoint>, ModelError> {
        const DEPTH_MAX: usize = 128;
        if !self.links.iter().any(|known| known == link) {
            return Err(ModelError(format!(
                "there is no link {link:?}; choose one of {:?}",
                self.links
            )));
        }
        let above = |link: &str| self.joints.iter().find(|joint| joint.child == link);
        let mut joints: Vec<_> = std::iter::successors(above(link), |joint| above(&joint.parent))
            .take(DEPTH_MAX + 1)
            .collect();
        if joints.len() > DEPTH_MAX {
            return Err(ModelError(format!(
                "the joints above link {link:?} form a loop, or are over {DEPTH_MAX}"
            )));
        }
        joints.reverse();
        Ok(joints)
    }

    /// Follows `mimic` to the joint that is commanded.
    fn drive<'u>(&'u self, joint: &'u TreeJoint) -> Result<Drive<'u>, ModelError> {
        let mut drive = Drive { leader: joint, gain: 1.0, offset: 0.0 };
        for _ in 0..MAX_JOINTS {
            let raw = &drive.leader.raw;
            let Some(name) = raw.text("mimic.joint").filter(|_| drive.leader.moves()) else {
                return Ok(drive);
            };
            let leader = self.joint(name).filter(|leader| leader.moves());
            let leader = leader.ok_or_else(|| {
                ModelError(format!(
                    "joint {:?} mimics {name:?}, which is no moving joint",
                    raw.name
                ))
            })?;
            let (gain, offset) = (
                raw.number("mimic.multiplier")?.unwrap_or(1.0),
                raw.number("mimic.offset")?.unwrap_or(0.0),
            );
            if gain.abs().max(offset.abs()) > 1e3 {
                return Err(ModelError(format!(
                    "joint {:?} needs a mimic multiplier and offset within ±1000",
                    raw.name
                )));
            }
            drive = Drive {
                leader,
                gain: drive.gain * gain,
                offset: drive.offset + drive.gain * offset,
            };
        }
        Err(ModelError(format!(
            "joint {:?} mimics others in a cycle; one of them must be commanded",
            joint.raw.name
        )))
    }

    fn fixed_pose(&self, link: &str) -> Result<Pose, ModelError> {
        self.lineage(link)?.into_iter().try_fold(Pose::identity(), |pose, joint| {
            if joint.moves() {
                let name = &joint.raw.name;
                return Err(ModelError(format!(
                    "link {link:?} moves with joint {name:?}; \
                     set `base_link` to a link that is fixed"
                )));
            }
            Ok(pose * joint.origin()?)
        })
    }

    fn chain(
        &self,
        link: &str,
        root: Pose,
        lineage: &[&TreeJoint],
        leaders: &[&TreeJoint],
    ) -> Result<Chain, ModelError> {
        let mut chain = Chain::new(root);
        for joint in lineage {
            chain.tool *= joint.origin()?;
            if !joint.moves() {
                continue;
            }
            let (Drive { leader, gain, offset }, to_axis) =
                (self.drive(joint)?, joint.z_to_axis()?);
            let index =
                leaders.iter().position(|known| std::ptr::eq(*known, leader)).ok_or_else(|| {
                    ModelError(format!(
                        "link {link:?} moves with joint {:?}, which is not the arm's; \
                     guard the link above it",
                        joint.raw.name
                    ))
                })?;
            let sliding = joint.limits()?.sliding;
            let actuation = Actuation { sliding, joint: index, gain, offset };
            chain.push(to_axis, actuation, joint.child.clone());
        }
        if chain.segments.len() > SEGMENTS_MAX {
            return Err(ModelError(format!(
                "over {SEGMENTS_MAX} moving joints lead to link {link:?}"
            )));
        }
        Ok(chain)
    }

    /// Each leader is limited so that the joints that mimic it keep their limits too.
    fn describe(
        &self,
        chains: Vec<(String, Chain)>,
        leaders: &[&TreeJoint],
    ) -> Result<Description, ModelError> {
        let joints = leaders.iter().map(|leader| leader.limits()).collect::<Result<_, _>>()?;
        let mut description =
            Description { chains, joints, followers: Vec::new(), notes: Vec::new() };
        for joint in &self.joints {
            let Drive { leader, gain, offset } = self.drive(joint)?;
            let index = leaders.iter().position(|known| std::ptr::eq(*known, leader));
            let Some(index) = index.filter(|_| !std::ptr::eq(joint, leader)) else { continue };
            let (follower, leader) = (joint.limits()?, &mut description.joints[index]);
            if gain != 0.0 && leader.tighten(&follower.as_leader(gain, offset)) {
                let Joint { name, min, max, max_velocity, .. } = &*leader;
                description.notes.push(format!(
                    "joint {name:?} is capped at {min:.4} to {max:.4}, and a speed of {max_velocity:.4}, \
                     so that {:?}, which mimics it, keeps its own limits",
                    follower.name
                ));
            }
            description.followers.push(Follower {
                name: follower.name,
                joint: index,
                gain,
                offset,
            });
        }
        Ok(description)
    }
}

impl TreeJoint {
    fn moves(&self) -> bool {
        self.raw.text("type") != Some("fixed")
    }

    fn origin(&self) -> Result<Pose, ModelError> {
        let raw = &self.raw;
        let xyz = raw.numbers("origin.xyz")?.unwrap_or([0.0; 3]);
        let [roll, pitch, yaw] = raw.numbers("origin.rpy")?.unwrap_or([0.0; 3]);
        let turned = Pose::from_parts(
            Translation3::from(xyz),
            Rotation3::from_euler_angles(roll, pitch, yaw),
        );
        let pose = raw
            .numbers("origin.quat_xyzw")?
            .map_or(Some(turned), |quaternion| crate::ik::pose(xyz, quaternion));
        let sane = xyz.iter().chain(&[roll, pitch, yaw]).all(|value| value.abs() <= 1e3);
        pose.filter(|_| sane).ok_or_else(|| {
            ModelError(format!("joint {:?} needs an origin in metres and radians", raw.name))
        })
    }

    fn z_to_axis(&self) -> Result<Rotation3<f64>, ModelError> {
        let axis = Vector3::from(self.raw.numbers("axis.xyz")?.unwrap_or([1.0, 0.0, 0.0]));
        let z = axis.try_normalize(1e-9).filter(|axis| (axis.norm() - 1.0).abs() < 1e-6);
        let z = z.ok_or_else(|| {
            ModelError(format!("joint {:?} needs an axis that is not zero", self.raw.name))
        })?;
        let x = z.cross(&Vector3::ith(z.iamin(), 1.0)).normalize();
        Ok(Rotation3::from_basis_unchecked(&[x, z.cross(&x), z]))
    }

    fn limits(&self) -> Result<Joint, ModelError> {
        let raw = &self.raw;
        let limit =
            |key: &str| Ok::<_, ModelError>(raw.number(&format!("limit.{key}"))?.unwrap_or(0.0));
        let (sliding, min, max) = match raw.required("type")? {
            "revolute" => (false, limit("lower")?, limit("upper")?),
            "prismatic" => (true, limit("lower")?, limit("upper")?),
            "continuous" => (false, -Joint::ENDLESS_RAD, Joint::ENDLESS_RAD),
            other => {
                let name = &raw.name;
                return Err(ModelError(format!(
                    "joint {name:?} is {other:?}; use revolute, continuous, prismatic and fixed joints"
                )));
            }
        };
        let (acceleration, deceleration) = (limit("acceleration")?, limit("deceleration")?);
        Ok(Joint {
            name: raw.name.clone(),
            sliding,
            min,
            max,
            max_velocity: limit("velocity")?,
            max_acceleration: if deceleration > 0.0 {
                acceleration.min(deceleration)
            } else {
                acceleration
            },
            max_jerk: limit("jerk")?,
            max_tracking_error: if sliding { 0.02 } else { 0.1 },
            max_effort: limit("effort")?,
        })
    }
}
