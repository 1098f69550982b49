//! Every interleaving of small runs. `tests/run` builds this file with `--cfg loom`.
#![cfg(loom)]

use awpd_shm_layout::ring::Ring;
use awpd_shm_layout::slot::{Miss, Seen, Slot};
use loom::sync::Arc;

fn model(check: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(check);
}

#[test]
fn a_slot_never_yields_a_mix_of_two_writes() {
    model(|| {
        let slot = Arc::new(Slot::<2>::default());
        slot.write(&[1; 16]);
        let writer = slot.clone();
        let writing = loom::thread::spawn(move || writer.write(&[2; 12]));
        match slot.read(&mut Seen::default(), &mut [0; 16]) {
            Ok(bytes) => assert!(bytes == [1; 16] || bytes == [2; 12], "{bytes:?}"),
            Err(miss) => assert_eq!(miss, Miss::Torn),
        }
        writing.join().unwrap();
        assert_eq!(slot.read(&mut Seen::default(), &mut [0; 16]), Ok(&[2; 12][..]));
    });
}

#[test]
fn a_ring_delivers_whole_records_in_order_while_it_wraps() {
    model(|| {
        let ring = Arc::new(Ring::<4>::default());
        let (mut producer, mut consumer, shared) = (ring.producer(), ring.consumer(), ring.clone());
        let producing = loom::thread::spawn(move || {
            (1..=3)
                .take_while(|&tag| producer.push(&shared, tag.into(), &[], &[tag; 8]).is_ok())
                .count()
        });
        let mut popped = 0;
        let mut pop = || {
            if let Some((tag, bytes)) = consumer.pop(&ring, &mut [0; 8]).unwrap() {
                popped += 1;
                assert_eq!((tag, bytes), (popped.into(), &[popped; 8][..]));
                ring.release(consumer.position());
            }
        };
        pop();
        pop();
        let pushed = producing.join().unwrap();
        (0..3).for_each(|_| pop());
        assert_eq!(usize::from(popped), pushed);
    });
}
