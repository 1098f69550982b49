//! Inverse kinematics by damped least squares.

use crate::chain::{Jacobian, Pose};
use crate::model::Model;
use crate::{Joints, Vector3};
use nalgebra::{Cholesky, Matrix6, Quaternion, U6, UnitQuaternion, Vector6};

/// Linear and then angular velocity, or a small displacement, in the base frame.
pub type Twist = Vector6<f64>;

pub fn twist(linear: &Vector3, angular: &Vector3) -> Twist {
    Twist::new(linear.x, linear.y, linear.z, angular.x, angular.y, angular.z)
}

/// `None` unless the quaternion is of unit length, give or take rounding by hand.
pub fn pose(p_m: [f64; 3], [x, y, z, w]: [f64; 4]) -> Option<Pose> {
    let quaternion = Quaternion::new(w, x, y, z);
    let rotation = UnitQuaternion::new_normalize(quaternion).to_rotation_matrix();
    ((quaternion.norm() - 1.0).abs() <= 0.01).then(|| Pose::from_parts(p_m.into(), rotation))
}

/// The displacement from one pose to another, turning the short way.
pub fn between(from: &Pose, to: &Pose) -> Twist {
    let turn = UnitQuaternion::from_rotation_matrix(&(to.rotation * from.rotation.inverse()));
    twist(&(to.translation.vector - from.translation.vector), &turn.scaled_axis())
}

/// The kinematics, linearised at one configuration.
pub struct Linearised {
    pub pose: Pose,
    /// With the angular rows weighted into metres.
    jacobian: Jacobian,
    gram: Matrix6<f64>,
    damped: Option<Cholesky<f64, U6>>,
    metres_per_rad: f64,
}

impl Linearised {
    pub fn at(model: &Model, q: &Joints) -> Self {
        let (pose, mut jacobian) = model.chain.pose_and_jacobian(q);
        // An arm with fewer than six joints cannot choose its orientation, so position comes first.
        let weight = if model.joints.len() >= 6 { 0.2 } else { 0.002 };
        let (metres_per_rad, damping_m) = (weight * model.reach_m(), 0.01 * model.reach_m());
        jacobian.fixed_rows_mut::<3>(3).scale_mut(metres_per_rad);
        let mut gram = Matrix6::zeros();
        for column in jacobian.column_iter().take(model.joints.len()) {
            gram += column * column.transpose();
        }
        let damped = (gram + Matrix6::from_diagonal_element(damping_m * damping_m)).cholesky();
        Self { pose, jacobian, gram, damped, metres_per_rad }
    }

    fn weighted(&self, twist: &Twist) -> Twist {
        let mut weighted = *twist;
        weighted.fixed_rows_mut::<3>(3).scale_mut(self.metres_per_rad);
        weighted
    }

    /// The size of a twist, with a turn counted as the arc it makes near the wrist.
    pub fn length_m(&self, twist: &Twist) -> f64 {
        self.weighted(twist).norm()
    }

    /// The joint motion nearest to `bias` that gives `twist`. Near a singularity it gives less.
    pub fn solve_near(&self, twist: &Twist, bias: &Joints) -> Joints {
        let Some(damped) = &self.damped else { return Joints::zeros() };
        let wanted = self.weighted(twist) - self.jacobian * bias;
        let mut weights = damped.solve(&wanted);
        // A second pass takes back what the damping costs away from singularities.
        weights += damped.solve(&(wanted - self.gram * weights));
        bias + self.jacobian.tr_mul(&weights)
    }

    pub fn solve(&self, twist: &Twist) -> Joints {
        self.solve_near(twist, &Joints::zeros())
    }

    /// As `solve`, and a redundant arm leans back towards its home posture as it goes. Without
    /// that, its elbow would wander further with every move.
    pub fn solve_homeward(&self, model: &Model, q: &Joints, twist: &Twist) -> Joints {
        let share =
            if model.joints.len() > 6 { self.length_m(twist) / model.reach_m() } else { 0.0 };
        self.solve_near(twist, &((model.home - q) * share))
    }

    /// By how much `motion` misses `twist`.
    pub fn miss_m(&self, twist: &Twist, motion: &Joints) -> f64 {
        (self.weighted(twist) - self.jacobian * motion).norm()
    }
}
