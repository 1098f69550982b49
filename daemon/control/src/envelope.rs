//! Where the guarded points of a robot may be, and how fast they may go.

use crate::Vector3;
use arrayvec::ArrayVec;
use awpd_shm_layout::records::Finding;
use serde::{Deserialize, Serialize};

pub const MAX_KEEP_OUTS: usize = 8;
/// A wall is one of the keep-in box's three axes, or one keep-out box.
pub const MAX_WALLS: usize = 3 + MAX_KEEP_OUTS;

/// An axis-aligned box in the base frame.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Aabb {
    pub min_m: Vector3,
    pub max_m: Vector3,
}

impl From<[[f64; 3]; 2]> for Aabb {
    fn from([min_m, max_m]: [[f64; 3]; 2]) -> Self {
        Self { min_m: min_m.into(), max_m: max_m.into() }
    }
}

impl Aabb {
    pub fn corners(&self) -> [[f64; 3]; 2] {
        [self.min_m.into(), self.max_m.into()]
    }

    /// Along each axis, the distance to the nearer face; negative outside.
    pub fn depth_m(&self, point: &Vector3) -> Vector3 {
        (point - self.min_m).inf(&(self.max_m - point))
    }

    /// How far `point` is beyond each face: the three low ones, then the three high ones.
    pub fn beyond_m(&self, point: &Vector3) -> [f64; 6] {
        let (low, high) = (self.min_m - point, point - self.max_m);
        [low.x, low.y, low.z, high.x, high.y, high.z]
    }

    /// The face that `point` is furthest beyond, and by how much; negative inside.
    pub fn separation_m(&self, point: &Vector3) -> (usize, f64) {
        nalgebra::Vector6::from(self.beyond_m(point)).argmax()
    }

    fn face_mut(&mut self, face: usize) -> &mut f64 {
        &mut (if face < 3 { &mut self.min_m } else { &mut self.max_m })[face % 3]
    }

    fn grown(&self, margin_m: f64) -> Self {
        Self { min_m: self.min_m.add_scalar(-margin_m), max_m: self.max_m.add_scalar(margin_m) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub keep_in: Aabb,
    pub keep_out: ArrayVec<Aabb, MAX_KEEP_OUTS>,
    pub max_velocity_mps: f64,
    /// Only where the driver measures force.
    pub max_force_n: Option<f64>,
}

/// Which guarded point met which wall, packed into a [`Finding`]'s index.
pub fn guard_and_wall(finding: &Finding) -> (usize, usize) {
    (finding.index as usize / MAX_WALLS, finding.index as usize % MAX_WALLS)
}

impl Envelope {
    pub const DEFAULT_VELOCITY_MPS: f64 = 0.5;

    pub fn new(keep_in_m: [[f64; 3]; 2], max_velocity_mps: f64) -> Self {
        Self {
            keep_in: keep_in_m.into(),
            keep_out: ArrayVec::new(),
            max_velocity_mps,
            max_force_n: None,
        }
    }

    /// With each wall that `point` has passed moved back to it: the point may stay or return.
    pub fn including(&self, point: &Vector3) -> Self {
        let mut wider = self.clone();
        wider.keep_in =
            Aabb { min_m: self.keep_in.min_m.inf(point), max_m: self.keep_in.max_m.sup(point) };
        for keep_out in &mut wider.keep_out {
            if let (face, ..0.0) = keep_out.separation_m(point) {
                *keep_out.face_mut(face) = point[face % 3];
            }
        }
        wider
    }

    pub fn tightened(&self, margin_m: f64) -> Self {
        let keep_out = self.keep_out.iter().map(|keep_out| keep_out.grown(margin_m)).collect();
        Self { keep_in: self.keep_in.grown(-margin_m), keep_out, ..*self }
    }

    /// The distance to each wall; negative on the wrong side.
    pub fn margins_m(&self, point: &Vector3) -> impl Iterator<Item = f64> {
        let outs = self.keep_out.iter().map(|keep_out| keep_out.separation_m(point).1);
        <[f64; 3]>::from(self.keep_in.depth_m(point)).into_iter().chain(outs)
    }

    /// The least margin; NaN if the point is.
    pub fn clearance_m(&self, point: &Vector3) -> f64 {
        self.margins_m(point).fold(f64::MAX, f64::min) + point.sum() * 0.0
    }

    /// The first wall that `point` has passed, and by more than `from` has. Rounding is let pass.
    pub fn breach(&self, guard: usize, from: Option<&Vector3>, point: &Vector3) -> Option<Finding> {
        let passed =
            |envelope: &Self| envelope.margins_m(point).position(|margin_m| margin_m < -1e-6);
        let wall = passed(self)
            .and_then(|wall| from.map_or(Some(wall), |from| passed(&self.including(from))))?;
        Some(self.finding(guard, wall, point))
    }

    /// For the keep-in box: the coordinate and the wall. For a keep-out box: the depth.
    pub fn finding(&self, guard: usize, wall: usize, point: &Vector3) -> Finding {
        let (seen, limit) = match wall.checked_sub(3).and_then(|index| self.keep_out.get(index)) {
            Some(keep_out) => (-keep_out.separation_m(point).1, 0.0),
            None => {
                (point[wall % 3], point.sup(&self.keep_in.min_m).inf(&self.keep_in.max_m)[wall % 3])
            }
        };
        Finding::new(guard * MAX_WALLS + wall, seen, limit)
    }

    /// `target`, brought `margin_m` clear of every wall unless `from` is nearer than that. It
    /// leaves a keep-out box by the face that `from` looks at.
    pub fn nearest(&self, from: &Vector3, target: &Vector3, margin_m: f64) -> Vector3 {
        let mut allowed = self.tightened(margin_m).including(from);
        let mut point = target.sup(&allowed.keep_in.min_m).inf(&allowed.keep_in.max_m);
        for (padded, keep_out) in allowed.keep_out.iter_mut().zip(&self.keep_out) {
            if padded.separation_m(&point).1 < 0.0 {
                let (face, outside_m) = keep_out.separation_m(&point);
                let face = if outside_m >= 0.0 { face } else { padded.separation_m(from).0 };
                point[face % 3] = *padded.face_mut(face);
            }
        }
        point
    }

    /// Whether `stays_clear` holds for the margins of two points: on every axis of the keep-in box,
    /// and on some one face of each keep-out box.
    pub fn separates(
        &self,
        first: &Vector3,
        last: &Vector3,
        stays_clear: impl Fn(f64, f64) -> bool,
    ) -> bool {
        let (near, far) = (self.keep_in.depth_m(first), self.keep_in.depth_m(last));
        (0..3).all(|axis| stays_clear(near[axis], far[axis]))
            && self.keep_out.iter().all(|keep_out| {
                let mut faces = keep_out.beyond_m(first).into_iter().zip(keep_out.beyond_m(last));
                faces.any(|(near, far)| near >= 0.0 && far >= 0.0 && stays_clear(near, far))
            })
    }
}
