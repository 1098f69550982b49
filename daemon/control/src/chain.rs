//! Forward kinematics of a serial chain.

use crate::trig::{LANES, sin_cos};
use crate::{Joints, MAX_JOINTS, Vector3};
use nalgebra::{IsometryMatrix3, Matrix3, Rotation3, SMatrix, Translation3};
use serde::{Deserialize, Serialize};

pub type Pose = IsometryMatrix3<f64>;
/// Maps joint velocities to the tip's linear (rows 0 to 2) and angular velocity.
pub type Jacobian = SMatrix<f64, 6, MAX_JOINTS>;

/// One joint, with its frame turned so that it moves about or along z.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    /// From the previous joint's moving frame, or the base, to this joint's frame at zero.
    pub origin: Pose,
    pub sliding: bool,
    /// Its position is `gain * q[joint] + offset`, which covers a joint that mimics another.
    pub joint: usize,
    pub gain: f64,
    pub offset: f64,
    /// The link that it moves, and the turn from its moving frame to that link's.
    pub link: String,
    pub to_link: Rotation3<f64>,
}

impl Segment {
    #[inline]
    fn rate(&self, dq: &Joints) -> f64 {
        self.gain * dq[self.joint % MAX_JOINTS]
    }

    #[inline]
    fn position(&self, q: &Joints) -> f64 {
        self.rate(q) + self.offset
    }
}

/// The sine and cosine of each segment's position.
#[inline]
fn turns(batch: &[Segment], q: &Joints) -> ([f64; LANES], [f64; LANES]) {
    sin_cos(&std::array::from_fn(|lane| batch.get(lane).map_or(0.0, |it| it.position(q))))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chain {
    pub segments: Vec<Segment>,
    /// From the last joint's moving frame to the tip.
    pub tool: Pose,
}

/// The tip's position and velocity in the base frame.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tip {
    pub p_m: Vector3,
    pub v_mps: Vector3,
}

impl Chain {
    /// The cheapest question to ask: it carries two vectors from tip to base, and no rotation.
    pub fn tip(&self, q: &Joints, dq: &Joints) -> Tip {
        let (mut p, mut v) = (self.tool.translation.vector, Vector3::zeros());
        for batch in self.segments.rchunks(LANES) {
            let (sines, cosines) = turns(batch, q);
            for (segment, (sin, cos)) in batch.iter().zip(sines.iter().zip(&cosines)).rev() {
                let dq = segment.rate(dq);
                if segment.sliding {
                    p.z += segment.position(q);
                    v.z += dq;
                } else {
                    (p.x, p.y) = (cos * p.x - sin * p.y, sin * p.x + cos * p.y);
                    (v.x, v.y) =
                        (cos * v.x - sin * v.y - dq * p.y, sin * v.x + cos * v.y + dq * p.x);
                }
                p = segment.origin.rotation * p + segment.origin.translation.vector;
                v = segment.origin.rotation * v;
            }
        }
        Tip { p_m: p, v_mps: v }
    }

    pub fn position(&self, q: &Joints) -> Vector3 {
        self.tip(q, &Joints::zeros()).p_m
    }

    /// The tip's pose, and the Jacobian there.
    pub fn pose_and_jacobian(&self, q: &Joints) -> (Pose, Jacobian) {
        let (mut rotation, mut position) = (Matrix3::identity(), Vector3::zeros());
        let mut axes = [(position, position); 2 * MAX_JOINTS];
        for (batch, axes) in self.segments.chunks(LANES).zip(axes.chunks_mut(LANES)) {
            let (sines, cosines) = turns(batch, q);
            for ((segment, axis), (&sin, &cos)) in
                batch.iter().zip(axes).zip(sines.iter().zip(&cosines))
            {
                position += rotation * segment.origin.translation.vector;
                rotation *= segment.origin.rotation.matrix();
                *axis = (rotation.column(2).into_owned(), position);
                if segment.sliding {
                    position += axis.0 * segment.position(q);
                } else {
                    let (x, y) = (rotation.column(0).into_owned(), rotation.column(1).into_owned());
                    rotation.set_column(0, &(x * cos + y * sin));
                    rotation.set_column(1, &(y * cos - x * sin));
                }
            }
        }
        let rotation = Rotation3::from_matrix_unchecked(rotation);
        let pose = Pose::from_parts(Translation3::from(position), rotation) * self.tool;
        let mut jacobian = Jacobian::zeros();
        for (segment, (axis, origin)) in self.segments.iter().zip(&axes) {
            let (axis, lever) = (axis * segment.gain, pose.translation.vector - origin);
            let (linear, angular) =
                if segment.sliding { (axis, Vector3::zeros()) } else { (axis.cross(&lever), axis) };
            let mut column = jacobian.column_mut(segment.joint % MAX_JOINTS);
            column += crate::ik::twist(&linear, &angular);
        }
        (pose, jacobian)
    }

    /// Each moving link, with its pose in the one before it; the first's is in the base.
    pub fn link_poses(&self, q: &Joints) -> impl Iterator<Item = (&str, Pose)> {
        self.segments.iter().scan(Rotation3::identity(), |previous, segment| {
            let along = Vector3::z() * segment.position(q);
            let motion = if segment.sliding {
                Pose::new(along, Vector3::zeros())
            } else {
                Pose::rotation(along)
            };
            let from_link = std::mem::replace(previous, segment.to_link).inverse();
            Some((segment.link.as_str(), from_link * segment.origin * motion * segment.to_link))
        })
    }
}

/// As x, y, z, w.
pub fn quaternion(pose: &Pose) -> [f64; 4] {
    nalgebra::UnitQuaternion::from_rotation_matrix(&pose.rotation).coords.into()
}
