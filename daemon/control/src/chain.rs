//! Forward kinematics of a serial chain.

use crate::lanes::Lanes;
use crate::trig::{LANES, sin_cos};
use crate::{Joints, MAX_JOINTS, Vector3};
use nalgebra::{IsometryMatrix3, Matrix3, Rotation3, SMatrix, Translation3};
use serde::{Deserialize, Serialize};

pub type Pose = IsometryMatrix3<f64>;
/// Maps joint velocities to the tip's linear (rows 0 to 2) and angular velocity.
pub type Jacobian = SMatrix<f64, 6, MAX_JOINTS>;

/// A rotation in one plane.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Turn {
    sin: f64,
    cos: f64,
}

impl Turn {
    #[inline]
    fn about_z(self, v: Vector3) -> Vector3 {
        Vector3::new(self.cos * v.x - self.sin * v.y, self.sin * v.x + self.cos * v.y, v.z)
    }

    #[inline]
    fn about_x(self, v: Vector3) -> Vector3 {
        Vector3::new(v.x, self.cos * v.y - self.sin * v.z, self.sin * v.y + self.cos * v.z)
    }

    /// Where two axes of a frame end up, when it is turned about its third.
    #[inline]
    fn of_axes(self, first: Vector3, second: Vector3) -> (Vector3, Vector3) {
        (first * self.cos + second * self.sin, second * self.cos - first * self.sin)
    }
}

/// What moves a segment about or along its z axis.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Actuation {
    pub sliding: bool,
    /// Its position is `gain * q[joint] + offset`, which covers a joint that mimics another.
    pub joint: usize,
    pub gain: f64,
    pub offset: f64,
}

impl Actuation {
    #[inline]
    fn rate<const N: usize>(&self, dq: &Lanes<N>) -> f64 {
        self.gain * dq[self.joint % N]
    }

    #[inline]
    fn position<const N: usize>(&self, q: &Lanes<N>) -> f64 {
        self.rate(q) + self.offset
    }
}

/// One joint. From the frame before it: shift, tilt about x, turn about z, and then move.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    pub shift_m: Vector3,
    tilt: Turn,
    turn_rad: f64,
    pub actuation: Actuation,
    /// The link that it moves, and the turn from its moving frame to that link's.
    pub link: String,
    to_link: Rotation3<f64>,
}

/// The sine and cosine of each segment's whole turn about z.
#[inline]
fn turns<const N: usize>(batch: &[Segment], q: &Lanes<N>) -> ([f64; LANES], [f64; LANES]) {
    let mut angles_rad = [0.0; LANES];
    for (angle_rad, Segment { turn_rad, actuation, .. }) in angles_rad.iter_mut().zip(batch) {
        *angle_rad = turn_rad + if actuation.sliding { 0.0 } else { actuation.position(q) };
    }
    sin_cos(&angles_rad)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chain {
    /// About the base's z, before the first segment.
    heading: Turn,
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
    /// With no joint yet, and its tip at `tool`.
    pub(crate) fn new(tool: Pose) -> Self {
        Self { heading: Turn { sin: 0.0, cos: 1.0 }, segments: Vec::new(), tool }
    }

    /// Adds a joint at the tip, whose axis is z after `to_axis`. The tip becomes its `link`.
    ///
    /// Any rotation is one about z, one about x and one about z. The first joins the turn of the
    /// joint before, and the last this joint's own, so only the tilt costs anything in a cycle.
    pub(crate) fn push(&mut self, to_axis: Rotation3<f64>, actuation: Actuation, link: String) {
        let origin = self.tool * to_axis;
        let axis = origin.rotation * Vector3::z();
        let lead_rad = if axis.x == 0.0 { 0.0 } else { libm::atan(-axis.x / axis.y) };
        let undo_lead = Rotation3::new(Vector3::z() * -lead_rad);
        match self.segments.last_mut() {
            Some(last) => {
                last.turn_rad += lead_rad;
                last.to_link = undo_lead * last.to_link;
            }
            None => (self.heading.sin, self.heading.cos) = libm::sincos(lead_rad),
        }
        let (rest, to_link) = ((undo_lead * origin.rotation).into_inner(), to_axis.inverse());
        self.segments.push(Segment {
            shift_m: undo_lead * origin.translation.vector,
            tilt: Turn { sin: -rest.m23, cos: rest.m33 },
            turn_rad: libm::atan2(-rest.m12, rest.m11),
            actuation,
            link,
            to_link,
        });
        self.tool = Pose::identity() * to_link;
    }

    /// Where the first joint is.
    pub(crate) fn root_m(&self) -> Vector3 {
        self.heading.about_z(self.segments.first().map(|it| it.shift_m).unwrap_or_default())
    }

    /// Carries the tip, and `directions` with it, from the last joint's frame to the base.
    #[inline]
    fn carry<const N: usize, const K: usize>(
        &self,
        q: &Lanes<N>,
        dq: &Lanes<N>,
        directions: &mut [Vector3; K],
    ) -> Tip {
        let (mut p, mut v) = (self.tool.translation.vector, Vector3::zeros());
        for batch in self.segments.rchunks(LANES) {
            let (sines, cosines) = &turns(batch, q);
            for lane in (0..batch.len().min(LANES)).rev() {
                let Segment { shift_m, tilt, actuation, .. } = &batch[lane];
                let (turn, rate) =
                    (Turn { sin: sines[lane], cos: cosines[lane] }, actuation.rate(dq));
                if actuation.sliding {
                    (p.z, v.z) = (p.z + actuation.position(q), v.z + rate);
                } else {
                    (v.x, v.y) = (v.x - rate * p.y, v.y + rate * p.x);
                }
                let carried = |vector| tilt.about_x(turn.about_z(vector));
                (p, v) = (carried(p) + shift_m, carried(v));
                directions.iter_mut().for_each(|direction| *direction = carried(*direction));
            }
        }
        directions.iter_mut().for_each(|direction| *direction = self.heading.about_z(*direction));
        Tip { p_m: self.heading.about_z(p), v_mps: self.heading.about_z(v) }
    }

    /// The cheapest question to ask.
    pub fn tip<const N: usize>(&self, q: &Lanes<N>, dq: &Lanes<N>) -> Tip {
        self.carry(q, dq, &mut [])
    }

    pub fn position(&self, q: &Joints) -> Vector3 {
        self.tip(q, &Joints::zeros()).p_m
    }

    pub fn pose(&self, q: &Joints) -> Pose {
        self.pose_and_velocity(q, &Joints::zeros()).0
    }

    /// The tip's pose, and its linear velocity.
    #[inline(never)] // So that a rehearsal runs the same copy of it.
    pub fn pose_and_velocity(&self, q: &Joints, dq: &Joints) -> (Pose, Vector3) {
        let mut axes = [0, 1].map(|axis| self.tool.rotation.matrix().column(axis).into_owned());
        let Tip { p_m, v_mps } = self.carry(q, dq, &mut axes);
        let [x, y] = axes;
        (Pose::from_parts(p_m.into(), Rotation3::from_basis_unchecked(&[x, y, x.cross(&y)])), v_mps)
    }

    /// Goes from the base to the tip, and gives `visit` each segment's moving frame.
    #[inline]
    fn walk(&self, q: &Joints, mut visit: impl FnMut(&Segment, &Pose)) -> Pose {
        let (mut x, mut y) = self.heading.of_axes(Vector3::x(), Vector3::y());
        let (mut z, mut position) = (Vector3::z(), Vector3::zeros());
        let frame = |position: Vector3, axes: [Vector3; 3]| {
            let rotation = Rotation3::from_matrix_unchecked(Matrix3::from_columns(&axes));
            Pose::from_parts(Translation3::from(position), rotation)
        };
        for batch in self.segments.chunks(LANES) {
            let (sines, cosines) = &turns(batch, q);
            for (segment, (&sin, &cos)) in batch.iter().zip(sines.iter().zip(cosines)) {
                let Segment { shift_m, tilt, actuation, .. } = segment;
                position += x * shift_m.x + y * shift_m.y + z * shift_m.z;
                (y, z) = tilt.of_axes(y, z);
                (x, y) = Turn { sin, cos }.of_axes(x, y);
                if actuation.sliding {
                    position += z * actuation.position(q);
                }
                visit(segment, &frame(position, [x, y, z]));
            }
        }
        frame(position, [x, y, z]) * self.tool
    }

    /// The tip's pose, and the Jacobian there.
    pub fn pose_and_jacobian(&self, q: &Joints) -> (Pose, Jacobian) {
        let (mut jacobian, mut columns) = (Jacobian::zeros(), 0);
        // First of a point at the base's origin, as the tip is not known yet.
        let pose = self.walk(q, |Segment { actuation, .. }, frame| {
            let axis = frame.rotation.matrix().column(2) * actuation.gain;
            columns = columns.max(actuation.joint % MAX_JOINTS + 1);
            let mut column = jacobian.column_mut(actuation.joint % MAX_JOINTS);
            column += match actuation.sliding {
                true => crate::ik::twist(&axis, &Vector3::zeros()),
                false => crate::ik::twist(&frame.translation.vector.cross(&axis), &axis),
            };
        });
        for mut column in jacobian.column_iter_mut().take(columns) {
            let carried = column.fixed_rows::<3>(3).cross(&pose.translation.vector);
            column += crate::ik::twist(&carried, &Vector3::zeros());
        }
        (pose, jacobian)
    }

    /// Each moving link's pose in the one before it; the first's is in the base.
    pub fn link_poses(&self, q: &Joints) -> Vec<Pose> {
        let (mut poses, mut previous) = (Vec::new(), Pose::identity());
        self.walk(q, |segment, frame| {
            let pose = frame * segment.to_link;
            poses.push(std::mem::replace(&mut previous, pose).inv_mul(&pose));
        });
        poses
    }
}

/// As x, y, z, w.
pub fn quaternion(pose: &Pose) -> [f64; 4] {
    nalgebra::UnitQuaternion::from_rotation_matrix(&pose.rotation).coords.into()
}
