//! The `all_joints` and `joints` tables of a robot.

use super::Source;
use super::values::{Finite, Positive};
use awpd_control::Joints;
use awpd_control::model::{Joint, TorqueLimits, usable};
use serde::Deserialize;
use std::collections::BTreeMap;
use toml::Spanned;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JointTable {
    min_rad: Option<Finite>,
    max_rad: Option<Finite>,
    max_velocity_radps: Option<Positive>,
    max_acceleration_radps2: Option<Positive>,
    max_jerk_radps3: Option<Positive>,
    max_tracking_error_rad: Option<Positive>,
    min_m: Option<Finite>,
    max_m: Option<Finite>,
    max_velocity_mps: Option<Positive>,
    max_acceleration_mps2: Option<Positive>,
    max_jerk_mps3: Option<Positive>,
    max_tracking_error_m: Option<Positive>,
    max_torque_nm: Option<Positive>,
    max_torque_rate_nmps: Option<Positive>,
    max_stiffness_nmprad: Option<Positive>,
    max_damping_nmsprad: Option<Positive>,
}

/// The stem and the ending of each key in [`JointTable::values`], around the unit.
const KEYS: [(&str, &str); 6] = [
    ("min", ""),
    ("max", ""),
    ("max_velocity", "ps"),
    ("max_acceleration", "ps2"),
    ("max_jerk", "ps3"),
    ("max_tracking_error", ""),
];

impl JointTable {
    fn values(&self, sliding: bool) -> [Option<f64>; 6] {
        let (ends, limits) = match sliding {
            false => (
                [self.min_rad, self.max_rad],
                [
                    self.max_velocity_radps,
                    self.max_acceleration_radps2,
                    self.max_jerk_radps3,
                    self.max_tracking_error_rad,
                ],
            ),
            true => (
                [self.min_m, self.max_m],
                [
                    self.max_velocity_mps,
                    self.max_acceleration_mps2,
                    self.max_jerk_mps3,
                    self.max_tracking_error_m,
                ],
            ),
        };
        let ([min, max], [v, a, j, error]) =
            (ends.map(|end| end.map(|end| end.0)), limits.map(|limit| limit.map(|limit| limit.0)));
        [min, max, v, a, j, error]
    }
}

/// A joint's own table comes before the one for all. Neither may widen what the URDF allows.
pub struct JointTables<'t> {
    pub source: &'t Source<'t>,
    pub all: Option<&'t Spanned<JointTable>>,
    pub own: &'t BTreeMap<String, Spanned<JointTable>>,
}

impl JointTables<'_> {
    pub fn check_names(&self, names: &[&str]) -> anyhow::Result<()> {
        match self.own.iter().find(|(name, _)| !names.contains(&name.as_str())) {
            Some((name, table)) => Err(self.source.error(
                table.span(),
                format!("there is no commanded joint {name:?}; choose from {names:?}"),
            )),
            None => Ok(()),
        }
    }

    fn error(&self, joint: &Joint, message: String) -> anyhow::Error {
        let span = self.own.get(&joint.name).or(self.all).map_or(0..0, Spanned::span);
        self.source.error(span, format!("joint {:?}: {message}", joint.name))
    }

    /// `fallback` has an acceleration and a jerk for a joint that gets none otherwise.
    pub fn limit(&self, joint: &mut Joint, fallback: Option<[f64; 2]>) -> anyhow::Result<()> {
        let (own, unit) = (self.own.get(&joint.name), joint.unit());
        let values = |table: Option<&Spanned<JointTable>>, sliding| {
            table.map_or([None; 6], |table| table.get_ref().values(sliding))
        };
        if values(own, !joint.sliding).iter().any(Option::is_some) {
            return Err(self.error(joint, format!("its keys end in _{unit}, _{unit}ps and so on")));
        }
        let (own, shared) = (values(own, joint.sliding), values(self.all, joint.sliding));
        let [min, max] = [joint.min, joint.max].map(|end| joint.has_range().then_some(end));
        let from_urdf = [
            min,
            max,
            usable(joint.max_velocity),
            usable(joint.max_acceleration),
            usable(joint.max_jerk),
            None,
        ];
        let mut limits = [None; 6];
        for (index, (limit, (stem, per))) in limits.iter_mut().zip(KEYS).enumerate() {
            let tighter = if index == 0 { f64::max } else { f64::min };
            *limit =
                own[index].or(shared[index]).into_iter().chain(from_urdf[index]).reduce(tighter);
            if let Some((asked, allowed)) =
                own[index].zip(*limit).filter(|(asked, allowed)| asked != allowed)
            {
                return Err(self.error(
                    joint,
                    format!(
                        "`{stem}_{unit}{per}` is {asked}, beyond the URDF's {allowed}; \
                     widen it there first"
                    ),
                ));
            }
        }
        if let Some([acceleration, jerk]) = fallback {
            (joint.max_acceleration, joint.max_jerk) = (acceleration, jerk);
        }
        let Joint {
            min, max, max_velocity, max_acceleration, max_jerk, max_tracking_error, ..
        } = joint;
        for (field, limit) in
            [min, max, max_velocity, max_acceleration, max_jerk, max_tracking_error]
                .into_iter()
                .zip(limits)
        {
            *field = limit.unwrap_or(*field);
        }
        Ok(())
    }

    /// The torque defaults to half of the URDF's effort, and the others follow from the torque.
    pub fn torque_limits(&self, joints: &[Joint]) -> anyhow::Result<TorqueLimits> {
        let mut limits = TorqueLimits::default();
        for (index, joint) in joints.iter().enumerate() {
            let tables = [self.own.get(&joint.name), self.all].into_iter().flatten();
            let given = |key: fn(&JointTable) -> Option<Positive>| {
                tables.clone().find_map(|table| key(table.get_ref())).map(|value| value.0)
            };
            let effort = usable(joint.max_effort);
            let torque_nm = match (given(|table| table.max_torque_nm), effort) {
                _ if joint.sliding => {
                    return Err(self
                        .error(joint, "it slides, and `impedance` needs joints that turn".into()));
                }
                (Some(given), effort) => given.min(effort.unwrap_or(given)),
                (None, Some(effort)) => effort / 2.0,
                (None, None) => {
                    return Err(
                        self.error(joint, "the URDF gives no effort; set max_torque_nm".into())
                    );
                }
            };
            let set = |limits: &mut Joints, given: Option<f64>, per_nm: f64| {
                limits[index] = given.unwrap_or(torque_nm * per_nm)
            };
            set(&mut limits.torque_nm, None, 1.0);
            set(&mut limits.rate_nmps, given(|table| table.max_torque_rate_nmps), 25.0);
            set(&mut limits.stiffness_nmprad, given(|table| table.max_stiffness_nmprad), 30.0);
            set(&mut limits.damping_nmsprad, given(|table| table.max_damping_nmsprad), 4.0);
        }
        Ok(limits)
    }
}
