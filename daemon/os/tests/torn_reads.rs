//! Hunts torn reads between two real processes. The test starts its own binary as the writer.

use awpd_os::mapping::{Access, Mapping};
use awpd_shm_layout::arena::Arena;
use awpd_shm_layout::slot::{Miss, Seen};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const WRITER: &str = "AWPD_TEST_WRITER";
const READS_PER_WRITER: u64 = 50_000;

/// Both the length and every byte follow from the first byte.
fn pattern(mark: u8) -> Vec<u8> {
    vec![mark; 200 + 3 * usize::from(mark)]
}

fn write_until_killed() {
    let arena = Mapping::<Arena>::open(std::io::stdin(), Access::ReadWrite).unwrap();
    let (patterns, began) = ((0..=255).map(pattern).collect::<Vec<_>>(), Instant::now());
    let mut producer = arena.requests.producer();
    for (count, pattern) in
        patterns.iter().cycle().enumerate().take_while(|_| began.elapsed().as_secs() < 60)
    {
        arena.lanes[0].state.write(pattern);
        let _ = producer.push(&arena.requests, pattern[0].into(), &[], pattern);
        // Gaps of every length, so that reads meet writes at every point.
        (0..count % 61).for_each(|_| std::hint::spin_loop());
    }
}

#[test]
fn no_read_is_torn_though_writers_race_and_die() {
    if std::env::var_os(WRITER).is_some() {
        return write_until_killed();
    }
    let (arena, fd) = Mapping::<Arena>::create("awpd-test").unwrap();
    let (mut seen, mut consumer, mut buffer) =
        (Seen::default(), arena.requests.consumer(), [0; 1024]);
    let (mut reads, mut collisions, mut records) = (0, 0, 0);
    for writers in 1..=8 {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let mut writer = command
            .env(WRITER, "1")
            .stdin(fd.try_clone().unwrap())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let (began, mut torn) = (Instant::now(), None);
        while reads < writers * READS_PER_WRITER
            && began.elapsed() < Duration::from_secs(2)
            && torn.is_none()
        {
            match arena.lanes[0].state.read(&mut seen, &mut buffer) {
                Ok(bytes) if bytes == pattern(bytes[0]) => reads += 1,
                Err(Miss::Torn) => collisions += 1,
                Err(Miss::Unchanged) => {}
                wrong => torn = Some(format!("slot: {wrong:?}")),
            }
            match consumer.pop(&arena.requests, &mut buffer) {
                Ok(Some((tag, bytes))) if bytes == pattern(tag as u8) => records += 1,
                Ok(None) => {}
                wrong => torn = Some(format!("ring: {wrong:?}")),
            }
            arena.requests.release(consumer.position());
        }
        writer.kill().and_then(|()| writer.wait()).unwrap();
        assert_eq!(torn, None);
    }
    assert!(
        reads > 100 && collisions > 0 && records > 100,
        "too little contention: {reads}, {collisions}, {records}"
    );
}
