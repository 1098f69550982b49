//! Picks the links and joints out of a URDF's XML. Shapes, materials and the rest are not read, so
//! nothing wrong with them matters.

use crate::model::ModelError;
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};
use std::collections::HashMap;

const ELEMENTS_MAX: usize = 2000;
const NAME_BYTES_MAX: usize = 100;

/// A `joint` directly under `robot`: its own attributes, and its children's as `child.attribute`.
#[derive(Default)]
pub struct RawJoint {
    pub name: String,
    attributes: HashMap<String, String>,
}

impl RawJoint {
    pub fn text(&self, key: &str) -> Option<&str> {
        self.attributes.get(key).map(|text| text.trim())
    }

    pub fn required(&self, key: &str) -> Result<&str, ModelError> {
        self.text(key).ok_or_else(|| ModelError(format!("joint {:?} needs `{key}`", self.name)))
    }

    pub fn numbers<const N: usize>(&self, key: &str) -> Result<Option<[f64; N]>, ModelError> {
        let Some(text) = self.text(key) else { return Ok(None) };
        if text.contains('$') {
            return Err(unexpanded());
        }
        let values: Option<Vec<f64>> = text
            .split_whitespace()
            .map(|word| word.parse().ok().filter(|value: &f64| !value.is_nan()))
            .collect();
        let wrong = || {
            ModelError(format!(
                "joint {:?} has {text:?} for `{key}`; give {N} number(s)",
                self.name
            ))
        };
        values.and_then(|values| values.try_into().ok()).map(Some).ok_or_else(wrong)
    }

    pub fn number(&self, key: &str) -> Result<Option<f64>, ModelError> {
        Ok(self.numbers(key)?.map(|[value]| value))
    }
}

fn unexpanded() -> ModelError {
    ModelError(
        "this is xacro, not a URDF; expand it first, with `xacro robot.urdf.xacro > robot.urdf`"
            .into(),
    )
}

fn invalid(error: impl std::fmt::Display) -> ModelError {
    ModelError(format!("this is not a valid URDF: {error}"))
}

/// The links' names, and the joints.
pub fn read(text: &str) -> Result<(Vec<String>, Vec<RawJoint>), ModelError> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let (mut links, mut joints, mut depth, mut in_joint) =
        (Vec::new(), Vec::<RawJoint>::new(), 0_usize, false);
    loop {
        let line = |position: u64| {
            text.bytes().take(position as usize).filter(|byte| *byte == b'\n').count() + 1
        };
        let event = reader.read_event().map_err(|error| {
            invalid(format_args!("line {}: {error}", line(reader.error_position())))
        })?;
        let element = match event {
            Event::Start(element) => element,
            Event::End(_) => {
                depth = depth.saturating_sub(1);
                continue;
            }
            Event::Eof if depth > 0 || links.is_empty() => {
                return Err(invalid("it is cut short, or has no link"));
            }
            Event::Eof => return Ok((links, joints)),
            _ => continue,
        };
        depth += 1;
        let tag = String::from_utf8_lossy(element.name().into_inner()).into_owned();
        in_joint = if depth == 2 { tag == "joint" } else { in_joint };
        match (depth, tag.as_str(), joints.last_mut()) {
            (_, tag, _) if tag.starts_with("xacro:") => return Err(unexpanded()),
            (1, tag, _) if tag != "robot" => {
                return Err(invalid("its outermost element is not `robot`"));
            }
            (2, "link", _) => links.push(name(&attributes(&element, "")?)?),
            (2, "joint", _) => {
                let attributes = attributes(&element, "")?;
                joints.push(RawJoint { name: name(&attributes)?, attributes });
            }
            (3, tag, Some(joint)) if in_joint => {
                joint.attributes.extend(attributes(&element, &format!("{tag}."))?)
            }
            _ => {}
        }
        if links.len() + joints.len() > ELEMENTS_MAX {
            return Err(invalid(format_args!("it has over {ELEMENTS_MAX} links and joints")));
        }
    }
}

fn attributes(element: &BytesStart, prefix: &str) -> Result<HashMap<String, String>, ModelError> {
    // Looking for repeats would take time that grows with the square of their number.
    let mut all = element.attributes();
    let pairs = all.with_checks(false).map(|attribute| {
        let attribute = attribute.map_err(invalid)?;
        let key = format!("{prefix}{}", String::from_utf8_lossy(attribute.key.into_inner()));
        Ok((key, attribute.unescape_value().map_err(invalid)?.into_owned()))
    });
    pairs.collect()
}

fn name(attributes: &HashMap<String, String>) -> Result<String, ModelError> {
    let name = attributes
        .get("name")
        .map(|name| name.trim())
        .filter(|name| (1..=NAME_BYTES_MAX).contains(&name.len()));
    name.map(Into::into).ok_or_else(|| {
        invalid(format_args!("each link and joint needs a name of 1 to {NAME_BYTES_MAX} bytes"))
    })
}
