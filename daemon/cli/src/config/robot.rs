//! One `[[robot]]` table.

mod driver;

use super::joints::{JointTable, JointTables};
use super::values::{Corners, Finite, Name, Positive};
use super::{Source, read_text};
use awpd_control::chain::Pose;
use awpd_control::envelope::{Envelope, MAX_KEEP_OUTS};
use awpd_control::model::{Jaw, Model, ModelError, OnViolation};
use awpd_control::urdf::Urdf;
use awpd_control::{Joints, builtin};
use awpd_drivers::{EndState, Options, external, feetech, franka, mock, sim};
use awpd_world::{Embodiment, EmbodimentKind, HOME};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::path::PathBuf;
use toml::Spanned;

/// For a jaw that turns, whose URDF says nothing of its width.
pub const DEFAULT_WIDTH_M: f64 = 0.08;

pub struct RobotConfig {
    pub embodiment: Embodiment,
    pub connection: Connection,
}

/// How an arm or gripper is reached, and left.
pub struct Connection {
    /// A gripper goes with its arm's.
    pub driver: Option<Options>,
    pub on_exit: EndState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum DriverName {
    #[default]
    Sim,
    Mock,
    Franka,
    Feetech,
    External,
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
    mount: Option<Spanned<MountTable>>,
    home: Option<Spanned<Vec<Finite>>>,
    park: Option<Spanned<Vec<Finite>>>,
    initial_states: BTreeMap<String, Spanned<Vec<Finite>>>,
    impedance: Option<Spanned<bool>>,
    shared_control: bool,
    on_exit: EndState,
    envelope: EnvelopeTable,
    gripper: Option<Spanned<GripperTable>>,
    all_joints: Option<Spanned<JointTable>>,
    joints: BTreeMap<String, Spanned<JointTable>>,
    sim: Option<Spanned<sim::Options>>,
    mock: Option<Spanned<mock::Options>>,
    franka: Option<Spanned<franka::Options>>,
    feetech: Option<Spanned<feetech::Options>>,
    external: Option<Spanned<external::Options>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MountTable {
    p_m: [Finite; 3],
    q: Option<[Finite; 4]>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct EnvelopeTable {
    aabb_m: Option<Corners>,
    keep_out_m: Vec<Spanned<Corners>>,
    guard_links: Vec<String>,
    max_velocity_mps: Option<Positive>,
    max_force_n: Option<Spanned<Positive>>,
    max_action_rate_hz: Option<Positive>,
    max_setpoint_jump_rad: Option<Positive>,
    on_violation: OnViolation,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GripperTable {
    /// The built-in gripper has none.
    joint: Option<String>,
    id: Option<Name>,
    closed: Option<Finite>,
    open: Option<Finite>,
    width_m: Option<Positive>,
    #[serde(default)]
    shared_control: bool,
}

/// A table, with what its errors need.
struct Resolver<'r> {
    source: &'r Source<'r>,
    span: Range<usize>,
    table: &'r RobotTable,
    joints: JointTables<'r>,
}

/// The table's arm, and its gripper if it has one. `earlier` are the robots before it.
pub fn resolve(
    source: &Source,
    table: &Spanned<RobotTable>,
    earlier: &[RobotConfig],
) -> anyhow::Result<Vec<RobotConfig>> {
    let (span, table) = (table.span(), table.get_ref());
    let joints = JointTables { source, all: table.all_joints.as_ref(), own: &table.joints };
    let resolver = Resolver { source, span, table, joints };
    let urdf = resolver.urdf()?;
    let (driver, model, gripper) =
        (resolver.driver()?, resolver.arm(&urdf)?, resolver.gripper(&urdf)?);
    let names: Vec<_> = [&model]
        .into_iter()
        .chain(&gripper)
        .flat_map(|model| &model.joints)
        .map(|joint| joint.name.as_str())
        .collect();
    resolver.joints.check_names(&names)?;
    if gripper.is_some() && names.split_last().is_some_and(|(jaw, arm)| arm.contains(jaw)) {
        return Err(
            resolver.error("the gripper's joint is one of the arm's; set `tip` to a link above it")
        );
    }
    driver.check(&model, gripper.as_ref()).map_err(|why| resolver.error(why))?;
    resolver.check_abilities(&driver, earlier)?;

    let prefix = table.prefix.clone().map_or(String::new(), |prefix| prefix.0);
    let named = |given: Option<&Name>, default| {
        given.map_or(format!("{prefix}{default}"), |name| name.0.clone())
    };
    let gripper_id = named(
        table.gripper.as_ref().and_then(|gripper| gripper.get_ref().id.as_ref()),
        "gripper_01",
    );
    let arm = Embodiment {
        id: named(table.id.as_ref(), "arm_01"),
        kind: EmbodimentKind::Arm,
        prefix,
        is_shared: table.shared_control,
        initial_states: resolver.initial_states(&model)?,
        model,
        max_action_rate_hz: table.envelope.max_action_rate_hz.map_or(20.0, |rate| rate.0),
        simulated: driver.is_simulated(),
        gripper: gripper.is_some().then_some(earlier.len() + 1),
        mount: resolver.mount()?,
    };
    let mut taken = earlier.iter().map(|robot| &robot.embodiment);
    if arm.id == gripper_id
        || taken
            .any(|other| other.prefix == arm.prefix || other.id == arm.id || other.id == gripper_id)
    {
        return Err(
            resolver.error(r#"give each robot an `id` and a `prefix` of its own, such as "left_""#)
        );
    }
    let gripper = gripper.map(|model| RobotConfig {
        embodiment: Embodiment {
            id: gripper_id,
            kind: EmbodimentKind::Gripper,
            model,
            gripper: None,
            is_shared: arm.is_shared
                || table.gripper.as_ref().is_some_and(|it| it.get_ref().shared_control),
            initial_states: BTreeMap::new(),
            ..arm.clone()
        },
        connection: Connection { driver: None, on_exit: table.on_exit },
    });
    let connection = Connection { driver: Some(driver), on_exit: table.on_exit };
    Ok([RobotConfig { embodiment: arm, connection }].into_iter().chain(gripper).collect())
}

impl Resolver<'_> {
    fn error(&self, message: impl Display) -> anyhow::Error {
        self.source.error(self.span.clone(), format_args!("[[robot]]: {message}"))
    }

    fn urdf(&self) -> anyhow::Result<Urdf> {
        let Some(name) = &self.table.urdf else { return Ok(Urdf::parse(builtin::ARM_URDF)?) };
        let path = self.source.dir.join(name.get_ref());
        let urdf = read_text(&path).and_then(|text| Ok(Urdf::parse(&text)?));
        urdf.map_err(|why| self.source.error(name.span(), format!("`urdf` {path:?}: {why:#}")))
    }

    fn arm(&self, urdf: &Urdf) -> anyhow::Result<Model> {
        let (table, is_builtin) = (self.table, self.table.urdf.is_none());
        let described =
            urdf.arm(table.tip.as_deref(), table.base_link.as_deref(), &table.envelope.guard_links);
        let mut description = described.map_err(|why| self.error(why))?;
        let fallback =
            is_builtin.then_some([builtin::ARM_ACCELERATION_RADPS2, builtin::ARM_JERK_RADPS3]);
        description.joints.iter_mut().try_for_each(|joint| self.joints.limit(joint, fallback))?;
        let mut model =
            Model::new(description, Some(self.envelope()?)).map_err(|why| self.error(why))?;
        model.on_violation = table.envelope.on_violation;
        model.max_setpoint_jump =
            table.envelope.max_setpoint_jump_rad.map_or(Model::DEFAULT_JUMP_RAD, |jump| jump.0);

        let posture = |key, given: &Option<Spanned<Vec<Finite>>>, builtin: &[f64]| match given {
            Some(given) => {
                let values: Vec<_> = given.get_ref().iter().map(|q| q.0).collect();
                model
                    .posture(key, &values)
                    .map(Some)
                    .map_err(|why| self.source.error(given.span(), why))
            }
            None if is_builtin => model
                .posture(key, &builtin[..model.joints.len()])
                .map(Some)
                .map_err(|why| self.error(why)),
            None => Ok(None),
        };
        let (home, park) = (
            posture("home", &table.home, &builtin::ARM_HOME_RAD)?,
            posture("park", &table.park, &builtin::ARM_PARK_RAD)?,
        );
        model.home = home.unwrap_or(model.home);
        model.park = park.unwrap_or(model.home);
        if table.impedance.as_ref().is_some_and(|wanted| *wanted.get_ref()) {
            model.torque_limits = Some(self.joints.torque_limits(&model.joints)?);
        }
        Ok(model)
    }

    fn envelope(&self) -> anyhow::Result<Envelope> {
        let table = &self.table.envelope;
        let speed_mps =
            table.max_velocity_mps.map_or(Envelope::DEFAULT_VELOCITY_MPS, |speed| speed.0);
        let mut envelope =
            Envelope::new(table.aabb_m.map_or(builtin::ARM_BOX_M, |aabb| aabb.0), speed_mps);
        for corners in &table.keep_out_m {
            let too_many = |_| {
                self.source
                    .error(corners.span(), format!("`keep_out_m` may have {MAX_KEEP_OUTS} boxes"))
            };
            envelope.keep_out.try_push(corners.get_ref().0.into()).map_err(too_many)?;
        }
        envelope.max_force_n = table.max_force_n.as_ref().map(|force| force.get_ref().0);
        Ok(envelope)
    }

    fn gripper(&self, urdf: &Urdf) -> anyhow::Result<Option<Model>> {
        let builtin = (self.table.urdf.is_none() && self.table.driver == DriverName::Sim)
            .then(builtin::gripper);
        let Some(table) = &self.table.gripper else { return Ok(builtin) };
        let (error, table) = (
            |why: ModelError| {
                self.source.error(table.span(), format_args!("[robot.gripper]: {why}"))
            },
            table.get_ref(),
        );
        let Some(joint) = &table.joint else {
            let is_plain =
                table.closed.is_none() && table.open.is_none() && table.width_m.is_none();
            let missing = || error(ModelError("give its `joint`".into()));
            return builtin.filter(|_| is_plain).map(Some).ok_or_else(missing);
        };
        let mut description = urdf.gripper(joint).map_err(error)?;
        self.joints.limit(&mut description.joints[0], None)?;
        let model = Model::new(description, None).map_err(error)?;
        let joint = &model.joints[0];
        let (closed, open) =
            (table.closed.map_or(joint.min, |q| q.0), table.open.map_or(joint.max, |q| q.0));
        model.posture("closed", &[closed]).and(model.posture("open", &[open])).map_err(error)?;
        if (open - closed).abs() < 1e-3 || open.abs().max(closed.abs()) > 1e3 {
            return Err(error(ModelError(
                "give `closed` and `open`, as two different positions of the joint".into(),
            )));
        }
        let width_m = table.width_m.map_or(default_width_m(&model, open - closed), |width| width.0);
        Ok(Some(model.into_gripper(Jaw { closed, open, width_m })))
    }

    fn initial_states(&self, model: &Model) -> anyhow::Result<BTreeMap<String, Joints>> {
        let state = |(name, given): (&String, &Spanned<Vec<Finite>>)| {
            let error = |why: &dyn Display| self.source.error(given.span(), why);
            let Name(name) = Name::try_from(name.clone()).map_err(|why| error(&why))?;
            if name == HOME {
                return Err(error(&"the initial state `home` is the robot's own key `home`"));
            }
            let values: Vec<_> = given.get_ref().iter().map(|q| q.0).collect();
            let q = model.posture(&name, &values).map_err(|why| error(&why))?;
            Ok((name, q))
        };
        self.table.initial_states.iter().map(state).collect()
    }

    fn mount(&self) -> anyhow::Result<Pose> {
        let Some(mount) = &self.table.mount else { return Ok(Pose::identity()) };
        let MountTable { p_m, q } = mount.get_ref();
        let pose = awpd_control::pose(
            p_m.map(|m| m.0),
            q.map_or([0.0, 0.0, 0.0, 1.0], |q| q.map(|part| part.0)),
        );
        pose.ok_or_else(|| {
            self.source.error(mount.span(), "`mount.q` must be a unit quaternion, as [x, y, z, w]")
        })
    }
}

/// Fingers that slide: one's `stroke`, and as much again if another mimics it.
fn default_width_m(gripper: &Model, stroke: f64) -> f64 {
    let fingers = 1.0 + gripper.followers.first().map_or(0.0, |follower| follower.gain.abs());
    if gripper.joints[0].sliding { stroke.abs() * fingers } else { DEFAULT_WIDTH_M }
}
