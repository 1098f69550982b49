//! Inverse kinematics by damped least squares.

use crate::chain::{Jacobian, Pose};
use crate::model::Model;
use crate::{Joints, MAX_JOINTS, Vector3};
use nalgebra::{Cholesky, Const, Quaternion, SMatrix, SVector, UnitQuaternion, Vector6};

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

/// Least squares for `ROWS` rows of a Jacobian, damped so that it stays bounded at a singularity.
struct Damped<const ROWS: usize> {
    rows: SMatrix<f64, ROWS, MAX_JOINTS>,
    gram: SMatrix<f64, ROWS, ROWS>,
    factors: Option<Cholesky<f64, Const<ROWS>>>,
}

impl<const ROWS: usize> Damped<ROWS> {
    fn new(rows: SMatrix<f64, ROWS, MAX_JOINTS>, joints: usize, damping_squared: f64) -> Self {
        let mut gram = SMatrix::<f64, ROWS, ROWS>::zeros();
        for column in rows.column_iter().take(joints) {
            gram += column * column.transpose();
        }
        let factors =
            (gram + SMatrix::<f64, ROWS, ROWS>::from_diagonal_element(damping_squared)).cholesky();
        Self { rows, gram, factors }
    }

    fn weights(&self, wanted: &SVector<f64, ROWS>) -> SVector<f64, ROWS> {
        let Some(factors) = &self.factors else { return SVector::zeros() };
        let weights = factors.solve(wanted);
        // A second pass takes back what the damping costs away from singularities.
        weights + factors.solve(&(wanted - self.gram * weights))
    }

    /// The joint motion nearest to `bias` that gives `wanted`.
    fn solve(&self, wanted: &SVector<f64, ROWS>, bias: &Joints) -> Joints {
        bias + self.rows.tr_mul(&self.weights(&(wanted - self.rows * bias)))
    }
}

enum Solver {
    Full(Damped<6>),
    /// An arm with fewer than six joints cannot choose its orientation freely. It gets its
    /// position, and turns as far as the motion that leaves the position alone allows.
    PositionFirst {
        position: Damped<3>,
        turn_rows: SMatrix<f64, 3, MAX_JOINTS>,
        free_turn: Damped<3>,
    },
}

/// The kinematics, linearised at one configuration.
pub struct Linearised {
    pub pose: Pose,
    solver: Solver,
    /// Weighs a turn as the arc that it makes near the wrist.
    metres_per_rad: f64,
}

impl Linearised {
    pub fn at(model: &Model, q: &Joints) -> Self {
        let (pose, jacobian) = model.chain().pose_and_jacobian(q);
        Self::new(model, pose, jacobian, 0.0)
    }

    /// Also returns the displacement to `target`. The damping grows with it, or an arm that is
    /// asked for more than its reach would shake about its singularity.
    pub fn towards(model: &Model, q: &Joints, target: &Pose) -> (Self, Twist) {
        let (pose, jacobian) = model.chain().pose_and_jacobian(q);
        let error = between(&pose, target);
        let distance_m = error.fixed_rows::<3>(0).norm();
        (Self::new(model, pose, jacobian, 0.1 * model.reach_m() * distance_m), error)
    }

    fn new(model: &Model, pose: Pose, mut jacobian: Jacobian, extra_damping_m2: f64) -> Self {
        let (joints, metres_per_rad) = (model.joints.len(), 0.2 * model.reach_m());
        let damping_m2 = (0.01 * model.reach_m()).powi(2) + extra_damping_m2;
        jacobian.fixed_rows_mut::<3>(3).scale_mut(metres_per_rad);
        let solver = if joints >= 6 {
            Solver::Full(Damped::new(jacobian, joints, damping_m2))
        } else {
            let position =
                Damped::new(jacobian.fixed_rows::<3>(0).into_owned(), joints, damping_m2);
            let turn_rows = jacobian.fixed_rows::<3>(3).into_owned();
            let mut free = turn_rows;
            for mut row in free.row_iter_mut() {
                row.tr_copy_from(&position.solve(&Vector3::zeros(), &row.transpose()));
            }
            let free_turn = Damped::new(free, joints, (0.2 * metres_per_rad).powi(2));
            Solver::PositionFirst { position, turn_rows, free_turn }
        };
        Self { pose, solver, metres_per_rad }
    }

    fn split(&self, twist: &Twist) -> (Vector3, Vector3) {
        (twist.fixed_rows::<3>(0).into_owned(), twist.fixed_rows::<3>(3) * self.metres_per_rad)
    }

    /// The size of that part of a twist which the arm must get right.
    pub fn length_m(&self, wanted: &Twist) -> f64 {
        let (linear, angular) = self.split(wanted);
        if matches!(self.solver, Solver::Full(_)) {
            twist(&linear, &angular).norm()
        } else {
            linear.norm()
        }
    }

    fn solve_near(&self, wanted: &Twist, bias: &Joints) -> Joints {
        let (linear, angular) = self.split(wanted);
        match &self.solver {
            Solver::Full(all) => all.solve(&twist(&linear, &angular), bias),
            Solver::PositionFirst { position, turn_rows, free_turn } => {
                let shift = position.solve(&linear, bias);
                let turn = free_turn.solve(&(angular - turn_rows * shift), &Joints::zeros());
                position.solve(&linear, &(shift + turn))
            }
        }
    }

    /// The least joint motion that gives `twist`. Near a singularity it gives less.
    pub fn solve(&self, twist: &Twist) -> Joints {
        self.solve_near(twist, &Joints::zeros())
    }

    /// As `solve`, with no effort spent on a turn that the arm may not be able to make.
    pub fn solve_strictly(&self, twist: &Twist) -> Joints {
        match &self.solver {
            Solver::Full(_) => self.solve(twist),
            Solver::PositionFirst { position, .. } => {
                position.solve(&self.split(twist).0, &Joints::zeros())
            }
        }
    }

    /// As `solve`, and a redundant arm leans towards its home posture and away from its joints'
    /// ends as it goes. Without that, its elbow would wander further with every move.
    pub fn solve_homeward(&self, model: &Model, q: &Joints, twist: &Twist) -> Joints {
        if model.joints.len() <= 6 {
            return self.solve(twist);
        }
        let mut lean = model.unwrapped(q, model.home) - q;
        for (joint, (lean, q)) in model.joints.iter().zip(lean.iter_mut().zip(q)) {
            let zone = (0.1 * (joint.max - joint.min)).min(0.4);
            let nearness = |room: f64| (1.0 - room / zone).clamp(0.0, 1.0).powi(2);
            *lean += 20.0 * zone * (nearness(q - joint.min) - nearness(joint.max - q));
        }
        self.solve_near(twist, &(lean * (self.length_m(twist) / model.reach_m())))
    }

    /// Whether `motion` gives `wanted`, to within a tenth.
    pub fn achieves(&self, wanted: &Twist, motion: &Joints) -> bool {
        let (linear, angular) = self.split(wanted);
        let miss_m = match &self.solver {
            Solver::Full(all) => (twist(&linear, &angular) - all.rows * motion).norm(),
            Solver::PositionFirst { position, .. } => (linear - position.rows * motion).norm(),
        };
        miss_m <= 0.1 * twist(&linear, &angular).norm()
    }

    /// The force at the tip that `torque_nm` amounts to.
    pub fn force_n(&self, torque_nm: &Joints) -> f64 {
        match &self.solver {
            Solver::Full(all) => all.weights(&(all.rows * torque_nm)).fixed_rows::<3>(0).norm(),
            Solver::PositionFirst { position, .. } => {
                position.weights(&(position.rows * torque_nm)).norm()
            }
        }
    }

    /// Grows with how freely the tip can move, and is least at a singularity.
    pub fn dexterity(&self) -> f64 {
        let determinant = match &self.solver {
            Solver::Full(all) => all.factors.as_ref().map(Cholesky::determinant),
            Solver::PositionFirst { position, .. } => {
                position.factors.as_ref().map(Cholesky::determinant)
            }
        };
        determinant.unwrap_or(0.0).sqrt()
    }
}
