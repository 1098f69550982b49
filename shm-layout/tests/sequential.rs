//! The primitives against plain models, on one thread.
#![cfg(not(loom))]

use awpd_shm_layout::ring::Ring;
use awpd_shm_layout::shelf::{Holds, Place, Shelf};
use awpd_shm_layout::slot::{Miss, Seen, Slot};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::collections::VecDeque;

#[test]
fn a_slot_reports_no_news_and_what_does_not_fit() {
    let (slot, mut seen, mut buffer) = (Slot::<2>::default(), Seen::default(), [0; 32]);
    assert_eq!(slot.read(&mut seen, &mut buffer), Err(Miss::Unchanged));
    slot.write(b"hello");
    assert_eq!(slot.read(&mut seen, &mut buffer), Ok(&b"hello"[..]));
    assert_eq!(slot.read(&mut seen, &mut buffer), Err(Miss::Unchanged));
    slot.write(&[7; 17]);
    assert_eq!(slot.read(&mut seen, &mut buffer), Err(Miss::Invalid));
}

#[test]
fn a_new_consumer_reads_again_what_was_not_released() {
    let ring = Ring::<16>::default();
    let (mut producer, mut first) = (ring.producer(), ring.consumer());
    (1..=2).for_each(|tag| producer.push(&ring, tag, &[], &[]).unwrap());
    first.pop(&ring, &mut []).unwrap();
    ring.release(first.position());
    first.pop(&ring, &mut []).unwrap();
    assert_eq!(ring.consumer().pop(&ring, &mut []), Ok(Some((2, &[][..]))));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_ring_is_a_bounded_queue(steps in vec(proptest::option::of(vec(any::<u8>(), 0..70)), 0..200)) {
        let ring = Ring::<32>::default();
        let (mut producer, mut consumer, mut queue) = (ring.producer(), ring.consumer(), VecDeque::new());
        let size = |record: &Vec<u8>| 8 + record.len().next_multiple_of(8);
        for step in steps {
            if let Some(record) = step {
                let fits = queue.iter().chain([&record]).map(size).sum::<usize>() <= 256;
                let (head, tail) = record.split_at(record.len() / 16 * 8);
                prop_assert_eq!(producer.push(&ring, 9, head, tail).is_ok(), fits);
                queue.extend(fits.then_some(record));
            } else {
                let popped = consumer.pop(&ring, &mut [0; 80]).unwrap().map(|(_, bytes)| bytes.to_vec());
                prop_assert_eq!(popped, queue.pop_front());
                ring.release(consumer.position());
            }
        }
    }
}

#[test]
fn a_reader_that_holds_two_frames_keeps_them_and_still_gets_the_newest() {
    for seed in 0..200 {
        let (shelf, holds, mut random) =
            (Shelf::default(), Holds::default(), fastrand::Rng::with_seed(seed));
        let (mut seen, mut held, mut unread) = (Seen::default(), Vec::<Place>::new(), None);
        for number in 0..200 {
            match random.u8(..3) {
                0 => {
                    let buffer = shelf.vacant_buffer(&holds).expect("two holds leave room");
                    assert!(held.iter().all(|place| place.buffer != buffer), "seed {seed}");
                    shelf.publish(unread.insert(Place {
                        buffer,
                        offset_bytes: number,
                        len_bytes: 1,
                    }));
                }
                1 if held.len() < 2 => {
                    let taken = shelf.take(&holds, &mut seen);
                    assert_eq!(taken, unread.take(), "seed {seed}");
                    held.extend(taken);
                }
                _ if !held.is_empty() => {
                    holds.release(&held.swap_remove(random.usize(..held.len())))
                }
                _ => {}
            }
        }
    }
}
