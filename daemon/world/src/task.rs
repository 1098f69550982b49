//! What a session says that it is for. A task grants nothing, and changes no action.

use crate::World;
use crate::control::{Call, parse};
use crate::output::SessionId;
use awpd_proto::messages::TaskUpdate;
use awpd_proto::rpc::{Code, Error};
use serde_json::{Value, json};

const TASK_BYTES_MAX: usize = 64 * 1024;

pub struct Task {
    /// As the agent gave it, for approvers.
    pub given: Value,
    /// Its blocks, a paragraph each.
    pub text: String,
}

impl Task {
    pub fn parse(task: &Value) -> Result<Self, Error> {
        let blocks = task["content"].as_array().filter(|blocks| !blocks.is_empty());
        let blocks = blocks
            .ok_or_else(|| Code::Malformed.because("a task needs `content`, a list of blocks"))?;
        let texts =
            blocks.iter().map(|block| block["text"].as_str().filter(|_| block["type"] == "text"));
        let texts = texts.collect::<Option<Vec<_>>>().ok_or_else(|| {
            Code::ParamsInvalid
                .because(r#"give each block of a task as {"type": "text", "text": ...}"#)
        })?;
        let given = json!({"content": blocks});
        if given.to_string().len() > TASK_BYTES_MAX {
            return Err(Code::ParamsInvalid.because("a task may have 64 KiB; shorten it"));
        }
        Ok(Self { given, text: texts.join("\n\n") })
    }
}

impl World {
    pub(crate) fn update_task(
        &mut self,
        call: &Call,
        id: SessionId,
        params: &Value,
    ) -> Result<(), Error> {
        let task = Task::parse(&parse::<TaskUpdate>(params)?.task)?;
        if let Some(session) = self.sessions.get_mut(&id) {
            session.task = Some(task);
        }
        self.publish_roster();
        self.reply(call, &json!({}));
        Ok(())
    }
}
