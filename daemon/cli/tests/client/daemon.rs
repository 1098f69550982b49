//! A real daemon in a directory of its own.

use awpd_client::{Options, Robot};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;
use tempfile::TempDir;

pub struct Daemon {
    process: Child,
    pub dir: TempDir,
}

impl Daemon {
    pub fn start(config: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("awpd.toml"), config).unwrap();
        let awpd = || {
            let mut command = Command::new(env!("CARGO_BIN_EXE_awpd"));
            command.current_dir(dir.path()).args(["--state-dir", "."]).stderr(Stdio::null());
            command
        };
        let process = awpd().args(["run", "--port", "0", "--config", "awpd.toml"]).spawn().unwrap();
        let ready = (0..2000).any(|_| {
            sleep(Duration::from_millis(5));
            awpd().arg("status").output().unwrap().status.success()
        });
        let daemon = Self { process, dir };
        assert!(ready);
        daemon
    }

    pub fn options(&self) -> Options {
        Options { state_dir: Some(self.dir.path().into()), ..Options::default() }
    }

    pub fn connect(&self) -> Robot {
        self.options().connect().unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.process),
            rustix::process::Signal::TERM,
        );
        let _ = self.process.wait();
        // The bus keeps a folder and a small file for each state directory.
        let bus = awpd_bus::Address::of(self.dir.path()).unwrap();
        let _ = std::fs::remove_dir_all(&bus.root_path);
        let files = std::fs::read_dir("/dev/shm").unwrap().flatten();
        let own = files.filter(|file| file.file_name().to_string_lossy().starts_with(&bus.prefix));
        own.for_each(|file| drop(std::fs::remove_file(file.path())));
    }
}
