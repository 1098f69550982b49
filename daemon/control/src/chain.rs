//! Forward kinematics of a serial chain.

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
        for (segment, (q, dq)) in self.segments.iter().zip(q.iter().zip(dq)).rev() {
            if segment.sliding {
                p.z += q;
                v.z += dq;
            } else {
                let (sin, cos) = q.sin_cos();
                (p.x, p.y) = (cos * p.x - sin * p.y, sin * p.x + cos * p.y);
                (v.x, v.y) = (cos * v.x - sin * v.y - dq * p.y, sin * v.x + cos * v.y + dq * p.x);
            }
            p = segment.origin.rotation * p + segment.origin.translation.vector;
            v = segment.origin.rotation * v;
        }
        Tip { p_m: p, v_mps: v }
    }

    pub fn position(&self, q: &Joints) -> Vector3 {
        self.tip(q, &Joints::zeros()).p_m
    }

    /// The tip's pose, and the Jacobian there.
    pub fn pose_and_jacobian(&self, q: &Joints) -> (Pose, Jacobian) {
        let (mut rotation, mut position) = (Matrix3::identity(), Vector3::zeros());
        let mut axes = [(position, position); MAX_JOINTS];
        for ((segment, q), axis) in self.segments.iter().zip(q).zip(&mut axes) {
            position += rotation * segment.origin.translation.vector;
            rotation *= segment.origin.rotation.matrix();
            *axis = (rotation.column(2).into_owned(), position);
            if segment.sliding {
                position += axis.0 * *q;
            } else {
                let (sin, cos) = q.sin_cos();
                let (x, y) = (rotation.column(0).into_owned(), rotation.column(1).into_owned());
                rotation.set_column(0, &(x * cos + y * sin));
                rotation.set_column(1, &(y * cos - x * sin));
            }
        }
        let rotation = Rotation3::from_matrix_unchecked(rotation);
        let pose = Pose::from_parts(Translation3::from(position), rotation) * self.tool;
        let mut jacobian = Jacobian::zeros();
        let joints = self.segments.iter().zip(&axes);
        for ((segment, (axis, origin)), mut column) in joints.zip(jacobian.column_iter_mut()) {
            if segment.sliding {
                column.fixed_rows_mut::<3>(0).copy_from(axis);
            } else {
                let lever = pose.translation.vector - origin;
                column.fixed_rows_mut::<3>(0).copy_from(&axis.cross(&lever));
                column.fixed_rows_mut::<3>(3).copy_from(axis);
            }
        }
        (pose, jacobian)
    }
}
