//! `awpd replay` and the exports, on a bundle whose chain has been mended after each change.

#![no_main]

use awpd_offline::{Recording, export, replay};
use indicatif::ProgressBar;
use sha2::{Digest, Sha256};

fn chained(bytes: &[u8]) -> Vec<u8> {
    let (mut log, mut prev_hash) = (Vec::new(), String::from("null"));
    for line in bytes.split(|byte| *byte == b'\n') {
        let Some(end) = memchr::memmem::rfind(line, br#""prev_hash":"#) else { continue };
        let line = [&line[..end], format!(r#""prev_hash":{prev_hash}}}"#).as_bytes()].concat();
        prev_hash = format!("{:?}", faster_hex::hex_string(&Sha256::digest(&line)));
        log.extend(line.into_iter().chain(*b"\n"));
    }
    log
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (_file, source) = awpd_fuzz::log_file(&chained(bytes));
    let Ok(Some(recording)) = Recording::open(source) else { return };
    let (bar, dir) = (ProgressBar::hidden(), tempfile::tempdir().unwrap());
    let _ = replay::replay(&recording, &bar, |_| Ok(()));
    let (recordings, out) = ([recording], dir.path().join("out"));
    let _ = match bytes.len() % 2 {
        0 => export::mcap(&recordings, &out, &bar),
        _ => export::lerobot(&recordings, &out, Some(1000), export::Action::Asked, &bar),
    };
});
