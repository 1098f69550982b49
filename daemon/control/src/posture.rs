//! What `awpd init` proposes for a robot's home and box.

use crate::Joints;
use crate::ik::Linearised;
use crate::model::Model;

/// A pose clear of singularities, of the joints' ends and of the floor, and as near to the middle
/// of each range as that allows. Its values are whole hundredths.
pub fn propose_home(model: &Model) -> Joints {
    const STEPS: [f64; 7] = [0.0, -0.2, 0.2, -0.4, 0.4, -0.6, 0.6];
    let half_range =
        |index: usize| ((model.joints[index].max - model.joints[index].min) / 2.0).min(2.6);
    let score = |q: &Joints| {
        let here = Linearised::at(model, q);
        let strayed = (0..model.joints.len())
            .map(|index| ((q[index] - model.home[index]) / half_range(index)).powi(2));
        let lowness = (0.2 - here.pose.translation.z / model.reach_m()).max(0.0);
        here.dexterity().max(1e-300).ln() - 2.0 * strayed.sum::<f64>() - 30.0 * lowness
    };
    let mut best = model.home;
    for index in (0..3).flat_map(|_| (0..model.joints.len()).rev()) {
        let joint = &model.joints[index];
        let values = STEPS.map(|step| model.home[index] + step * half_range(index));
        let values = values.map(|q| {
            Some((q * 100.0).round() / 100.0)
                .filter(|q| *q > joint.min && *q < joint.max)
                .unwrap_or(q)
        });
        let candidates = values.into_iter().rev().map(|value| {
            let mut q = best;
            q[index] = value;
            (score(&q), q)
        });
        best = candidates.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(best, |(_, q)| q);
    }
    best
}

/// A box that holds all that the tip can reach, padded and in whole centimetres.
pub fn propose_box(model: &Model) -> [[f64; 3]; 2] {
    let centre_m = model.chain().root_m();
    let radius_m = model.reach_m() * 1.05 + 0.01;
    [-radius_m, radius_m]
        .map(|offset_m| centre_m.map(|m| ((m + offset_m) * 100.0).round() / 100.0).into())
}
