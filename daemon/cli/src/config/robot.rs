//! One `[[robot]]` table.

use super::values::{Corners, Finite, Name, Positive};
use super::{Source, read_text};
use awpd_control::builtin;
use awpd_control::model::{Envelope, Joint, Model, OnViolation};
use awpd_control::urdf::{self, Description};
use awpd_drivers::{EndState, mock};
use awpd_world::{Embodiment, EmbodimentKind};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::PathBuf;
use toml::Spanned;

pub struct RobotConfig {
    pub embodiment: Embodiment,
    pub driver: DriverConfig,
    pub on_exit: EndState,
}

#[derive(Clone)]
pub enum DriverConfig {
    Sim,
    Mock(mock::Options),
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum DriverName {
    #[default]
    Sim,
    Mock,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RobotTable {
    id: Option<Name>,
    prefix: Option<Name>,
    driver: DriverName,
    urdf: Option<Spanned<PathBuf>>,
    tip: Option<String>,
    base_link: Option<String>,
    home: Option<Vec<Finite>>,
    on_exit: EndState,
    envelope: EnvelopeTable,
    all_joints: Option<Spanned<JointTable>>,
    joints: BTreeMap<String, Spanned<JointTable>>,
    mock: Option<Spanned<mock::Options>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct EnvelopeTable {
    aabb_m: Option<Corners>,
    max_velocity_mps: Option<Positive>,
    max_action_rate_hz: Option<Positive>,
    max_setpoint_jump_rad: Option<Positive>,
    on_violation: OnViolation,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct JointTable {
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
}

impl JointTable {
    /// Min, max, velocity, acceleration, jerk and tracking error, for one kind of joint.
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

/// The table's arm, and its gripper if it has one. `earlier` are the robots before it.
pub fn resolve(
    source: &Source,
    table: Spanned<RobotTable>,
    earlier: &[RobotConfig],
) -> anyhow::Result<Vec<RobotConfig>> {
    let (span, table) = (table.span(), table.into_inner());
    let error = |message: String| source.error(span.clone(), format!("[[robot]]: {message}"));
    let prefix = table.prefix.clone().map_or(String::new(), |prefix| prefix.0);
    let id = table.id.clone().map_or(format!("{prefix}arm_01"), |id| id.0);
    let gripper_id = format!("{prefix}gripper_01");
    let mut taken = earlier.iter().map(|robot| &robot.embodiment);
    if id == gripper_id
        || taken.any(|other| other.prefix == prefix || other.id == id || other.id == gripper_id)
    {
        return Err(error(
            r#"give each robot an `id` and a `prefix` of its own, such as "left_""#.into(),
        ));
    }

    let mut description = describe(source, &table, &error)?;
    limit_joints(source, &table, &mut description)?;
    let EnvelopeTable {
        aabb_m,
        max_velocity_mps,
        max_action_rate_hz,
        max_setpoint_jump_rad,
        on_violation,
    } = table.envelope;
    let or = |value: Option<Positive>, default| value.map_or(default, |value| value.0);
    let envelope = Envelope::new(
        aabb_m.map_or(builtin::ARM_BOX_M, |aabb| aabb.0),
        or(max_velocity_mps, Envelope::DEFAULT_VELOCITY_MPS),
    );
    let builtin_home =
        table.urdf.is_none().then(|| builtin::ARM_HOME_RAD[..description.joints.len()].to_vec());
    let home = table.home.map(|home| home.iter().map(|q| q.0).collect()).or(builtin_home);
    let mut model =
        Model::new(description, Some(envelope), home.as_deref()).map_err(|why| error(why.0))?;
    (model.on_violation, model.max_setpoint_jump) =
        (on_violation, or(max_setpoint_jump_rad, Model::DEFAULT_JUMP_RAD));

    let driver = match (table.driver, table.mock) {
        (DriverName::Sim, None) => DriverConfig::Sim,
        (DriverName::Sim, Some(mock)) => {
            return Err(source.error(mock.span(), r#"[robot.mock] needs driver = "mock""#));
        }
        (DriverName::Mock, mock) => {
            let mut options = mock.map(Spanned::into_inner).unwrap_or_default();
            options.check(&model).map_err(error)?;
            options.record = options.record.map(|path| source.dir.join(path));
            DriverConfig::Mock(options)
        }
    };
    let arm = Embodiment {
        id,
        kind: EmbodimentKind::Arm,
        prefix,
        model,
        max_action_rate_hz: or(max_action_rate_hz, 20.0),
        simulated: !matches!(&driver, DriverConfig::Mock(options) if options.hardware),
    };
    let gripper = (table.urdf.is_none() && table.driver == DriverName::Sim).then(|| RobotConfig {
        embodiment: Embodiment {
            id: gripper_id,
            kind: EmbodimentKind::Gripper,
            model: builtin::gripper(),
            ..arm.clone()
        },
        driver: DriverConfig::Sim,
        on_exit: table.on_exit,
    });
    Ok([RobotConfig { embodiment: arm, driver, on_exit: table.on_exit }]
        .into_iter()
        .chain(gripper)
        .collect())
}

fn describe(
    source: &Source,
    table: &RobotTable,
    error: &impl Fn(String) -> anyhow::Error,
) -> anyhow::Result<Description> {
    let read = |text: &str| urdf::read(text, table.tip.as_deref(), table.base_link.as_deref());
    let Some(name) = &table.urdf else {
        return read(builtin::ARM_URDF).map_err(|why| error(why.0));
    };
    let path = source.dir.join(name.get_ref());
    let description = read_text(&path).and_then(|text| Ok(read(&text)?));
    description.map_err(|why| source.error(name.span(), format!("`urdf` {path:?}: {why:#}")))
}

/// A joint's own table comes before `all_joints`. Neither may widen what the URDF allows.
fn limit_joints(
    source: &Source,
    table: &RobotTable,
    description: &mut Description,
) -> anyhow::Result<()> {
    let names: Vec<_> = description.joints.iter().map(|joint| joint.name.clone()).collect();
    if let Some((name, unknown)) = table.joints.iter().find(|(name, _)| !names.contains(name)) {
        return Err(source
            .error(unknown.span(), format!("there is no joint {name:?}; choose from {names:?}")));
    }
    for joint in &mut description.joints {
        let (own, unit) = (table.joints.get(&joint.name), joint.unit());
        let complain = |message: String| {
            source.error(
                own.map_or(0..0, Spanned::span),
                format!("joint {:?}: {message}", joint.name),
            )
        };
        let values = |table: Option<&Spanned<JointTable>>, sliding| {
            table.map_or([None; 6], |table| table.get_ref().values(sliding))
        };
        if values(own, !joint.sliding).iter().any(Option::is_some) {
            return Err(complain(format!("its keys end in _{unit}, _{unit}ps and so on")));
        }
        let (own, shared) =
            (values(own, joint.sliding), values(table.all_joints.as_ref(), joint.sliding));
        let has_range = joint.min < joint.max;
        let usable = |limit: f64| Some(limit).filter(|limit| limit.is_finite() && *limit > 0.0);
        let from_urdf = [
            has_range.then_some(joint.min),
            has_range.then_some(joint.max),
            usable(joint.max_velocity),
            usable(joint.max_acceleration),
            usable(joint.max_jerk),
            None,
        ];
        let keys = [
            ("min", ""),
            ("max", ""),
            ("max_velocity", "ps"),
            ("max_acceleration", "ps2"),
            ("max_jerk", "ps3"),
            ("max_tracking_error", ""),
        ]
        .map(|(name, per)| format!("{name}_{unit}{per}"));
        let mut limits = [None; 6];
        for (index, limit) in limits.iter_mut().enumerate() {
            let tighter = if index == 0 { f64::max } else { f64::min };
            *limit =
                own[index].or(shared[index]).into_iter().chain(from_urdf[index]).reduce(tighter);
            if let (Some(asked), Some(allowed)) = (own[index], *limit)
                && asked != allowed
            {
                return Err(complain(format!(
                    "`{}` is {asked}, beyond the URDF's {allowed}; widen it there first",
                    keys[index]
                )));
            }
        }
        if table.urdf.is_none() {
            (joint.max_acceleration, joint.max_jerk) =
                (builtin::ARM_ACCELERATION_RADPS2, builtin::ARM_JERK_RADPS3);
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
    }
    Ok(())
}
