//! awpd or awp-sim, for the rows that drive one over a WebSocket.

use crate::agent::{Socket, connect};
use crate::daemon::launch;
use crate::process::{Cores, Running};
use anyhow::Context;
use serde::Deserialize;
use serde_json::{Value, json};
use std::net::TcpListener;
use std::process::Stdio;
use std::time::Duration;
use tempfile::TempDir;

pub struct World {
    pub url: Value,
    pub token: String,
    /// Of the process that serves the connections.
    pub pid: u32,
    _process: Running,
    pub dir: TempDir,
}

impl World {
    pub fn awpd(cores: Cores, config: &str) -> anyhow::Result<Self> {
        let dir = tempfile::tempdir()?;
        let (process, mut status) = launch(cores, dir.path(), config)?;
        Ok(Self {
            url: status["url"].take(),
            token: std::fs::read_to_string(dir.path().join("agent.token"))?,
            pid: u32::deserialize(&status["gateway_pid"])?,
            _process: process,
            dir,
        })
    }

    pub fn awp_sim(cores: Cores, options: &[&str]) -> anyhow::Result<Self> {
        let (dir, token) = (tempfile::tempdir()?, "a-token-for-the-benchmark");
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
        let mut command = cores.on_both();
        command.args([".venv-bench/bin/awp-sim", "serve", "--port", &port, "--token", token]);
        command.arg("--audit-dir").arg(dir.path()).args(options).stderr(Stdio::null());
        let process = Running::start(&mut command)?;
        let (url, pid) = (json!(format!("ws://127.0.0.1:{port}")), process.0.id());
        let world = Self { url, token: token.into(), pid, _process: process, dir };
        let attempt = |_| {
            std::thread::sleep(Duration::from_millis(50));
            world.connect().ok()
        };
        (0..200).find_map(attempt).context("awp-sim did not start")?;
        Ok(world)
    }

    pub fn connect(&self) -> anyhow::Result<Socket> {
        connect(&self.url, &self.token)
    }
}
