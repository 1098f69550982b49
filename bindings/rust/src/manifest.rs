//! What the daemon's manifest says of its arms and sensors.

use crate::order::JointOrder;
use crate::{Error, Layout, sensor};
use awpd_proto::packed::{PROPRIO_MODALITY, SERVO_MODALITY};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::time::Duration;

/// What a daemon serves.
#[derive(Clone, Debug)]
pub struct Description {
    pub arms: Vec<ArmInfo>,
    pub sensors: Vec<SensorInfo>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct ArmInfo {
    #[serde(rename = "embodiment")]
    pub id: String,
    #[serde(rename = "x-awpd.joints")]
    pub joints: Vec<JointInfo>,
    #[serde(skip)]
    pub has_gripper: bool,
    pub max_action_rate_hz: f64,
    /// A stream ends after this long without a valid setpoint.
    #[serde(skip)]
    pub stream_watchdog: Duration,
}

/// In radians, or in metres if the joint slides. A continuous joint has no `min` and `max`.
#[derive(Clone, Debug, Deserialize)]
pub struct JointInfo {
    pub name: String,
    #[serde(skip)]
    pub is_sliding: bool,
    #[serde(alias = "min_rad", alias = "min_m")]
    pub min: Option<f64>,
    #[serde(alias = "max_rad", alias = "max_m")]
    pub max: Option<f64>,
    #[serde(alias = "max_velocity_radps", alias = "max_velocity_mps")]
    pub max_velocity: f64,
}

#[derive(Clone, Debug)]
pub struct SensorInfo {
    pub id: String,
    pub rate_hz: f64,
    pub layout: Layout,
}

/// An arm, as the schema of its packed channel has it.
#[derive(Deserialize)]
pub struct Arm {
    pub embodiment: String,
    /// Root to tip.
    pub joints: Vec<String>,
    #[serde(default)]
    pub sliding_joints: Vec<String>,
    pub prefix: String,
    #[serde(rename = "gripper")]
    gripper_id: Option<String>,
    pub shm_lane: usize,
    #[serde(skip)]
    pub observation_channel: String,
    #[serde(skip)]
    pub command_channel: String,
    #[serde(skip)]
    pub gripper: Option<Gripper>,
    /// With its joints in the policy's order.
    #[serde(skip)]
    pub info: ArmInfo,
    #[serde(skip)]
    pub order: JointOrder,
}

pub struct Gripper {
    pub embodiment: String,
    pub action_type: String,
    pub open_width_m: f64,
}

pub fn read<T: DeserializeOwned>(value: &Value) -> Result<T, Error> {
    T::deserialize(value).map_err(|error| {
        Error::Connect(format!("{error}; use matching versions of awpd and its client"))
    })
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Null if there is none.
pub fn find(list: &Value, wanted: impl Fn(&Value) -> bool) -> &Value {
    items(list).find(|item| wanted(item)).unwrap_or(&Value::Null)
}

pub fn describe(manifest: &Value) -> Result<Description, Error> {
    Ok(Description {
        arms: arms(manifest)?.into_iter().map(|arm| arm.info).collect(),
        sensors: sensor::infos(&sensor::declared(manifest)?),
    })
}

fn arms(manifest: &Value) -> Result<Vec<Arm>, Error> {
    let channels = items(&manifest["observation_channels"]);
    let packed = channels.filter(|channel| channel["modality"] == PROPRIO_MODALITY);
    packed.map(|channel| Arm::of(manifest, channel)).collect()
}

impl Arm {
    /// The arm with this id, or else the first.
    pub fn find(manifest: &Value, id: Option<&str>) -> Result<Self, Error> {
        let arms = arms(manifest)?;
        let ids: Vec<_> = arms.iter().map(|arm| arm.embodiment.clone()).collect();
        arms.into_iter().find(|arm| id.is_none_or(|id| id == arm.embodiment)).ok_or_else(|| {
            Error::Connect(format!(
                "there is no arm {:?}; choose from {ids:?}",
                id.unwrap_or_default()
            ))
        })
    }

    fn of(manifest: &Value, channel: &Value) -> Result<Self, Error> {
        let mut arm: Self = read(&channel["schema"])?;
        if !(1..=crate::MAX_JOINTS).contains(&arm.joints.len()) {
            let why = format!("the arm has {} joints; use a newer client", arm.joints.len());
            return Err(Error::Connect(why));
        }
        let is_own = |item: &Value| item["embodiment"] == arm.embodiment;
        let commands = find(&manifest["command_channels"], |channel| {
            channel["modality"] == SERVO_MODALITY && is_own(&channel["schema"])
        });
        arm.info = read(find(&manifest["safety_policy"]["envelopes"], is_own))?;
        // Lockstep has no streams.
        (arm.observation_channel, arm.command_channel) =
            (read(&channel["id"])?, read::<Option<_>>(&commands["id"])?.unwrap_or_default());
        arm.gripper = arm.gripper_id.take().map(|id| Gripper::of(manifest, id)).transpose()?;
        let servo = find(&manifest["action_schemas"], |action| {
            action["type"] == format!("{}servo", arm.prefix)
        });
        arm.info.stream_watchdog =
            Duration::from_millis(read::<Option<_>>(&servo["watchdog_ms"])?.unwrap_or(0));
        arm.info.has_gripper = arm.gripper.is_some();
        for joint in &mut arm.info.joints {
            joint.is_sliding = arm.sliding_joints.contains(&joint.name);
        }
        Ok(arm)
    }

    pub fn reorder(&mut self, names: &[String]) -> Result<(), Error> {
        self.order = JointOrder::new(&self.joints, names)?;
        self.info.joints.sort_by_key(|joint| names.iter().position(|name| *name == joint.name));
        Ok(())
    }

    /// The gripper, if the session has bound it.
    pub fn bound_gripper(&self) -> Result<&Gripper, Error> {
        self.gripper.as_ref().ok_or_else(|| {
            Error::Invalid(match self.info.has_gripper {
                true => "the gripper is not bound; connect with the option `gripper`".into(),
                false => format!("{} has no gripper", self.embodiment),
            })
        })
    }
}

impl Gripper {
    fn of(manifest: &Value, embodiment: String) -> Result<Self, Error> {
        let width =
            |action: &Value| action["params_schema"]["properties"]["width_m"]["maximum"].clone();
        let action = find(&manifest["action_schemas"], |action| {
            action["concurrency_group"] == embodiment && !width(action).is_null()
        });
        Ok(Self {
            action_type: read(&action["type"])?,
            open_width_m: read(&width(action))?,
            embodiment,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn an_arm_with_more_joints_than_fit_is_refused() {
        let joints = vec!["joint"; crate::MAX_JOINTS + 1];
        let schema = json!({"embodiment": "arm", "joints": joints, "prefix": "", "shm_lane": 0});
        let channel = json!({"modality": PROPRIO_MODALITY, "schema": schema});
        let error = describe(&json!({"observation_channels": [channel]})).unwrap_err();
        assert!(error.to_string().contains("17 joints; use a newer client"), "{error}");
    }
}
