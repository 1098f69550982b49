//! Every interleaving of small runs. `tests/run` builds this file with `--cfg loom`.
#![cfg(loom)]

use awpd_shm_layout::ring::Ring;
use awpd_shm_layout::shelf::{BUFFERS, Holds, Place, Shelf};
use awpd_shm_layout::slot::{Miss, Seen, Slot};
use loom::cell::UnsafeCell;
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

#[test]
fn a_held_buffer_is_never_written() {
    fn write(shelf: &Shelf, holds: &Holds, buffers: &[UnsafeCell<()>]) {
        let buffer = shelf.vacant_buffer(holds).unwrap();
        // loom fails the test if this access can overlap the reader's.
        buffers[buffer as usize].with_mut(|_| ());
        shelf.publish(&Place { buffer, ..Place::default() });
    }
    model(|| {
        let buffers = [(); BUFFERS as usize].map(UnsafeCell::new);
        let shared = Arc::new((Shelf::default(), Holds::default(), buffers));
        let (writer, (shelf, holds, buffers)) = (shared.clone(), &*shared);
        write(shelf, holds, buffers);
        let writing = loom::thread::spawn(move || {
            (0..2).for_each(|_| write(&writer.0, &writer.1, &writer.2))
        });
        if let Some(place) = shelf.take(holds, &mut Seen::default()) {
            buffers[place.buffer as usize].with(|_| ());
            holds.release(&place);
        }
        writing.join().unwrap();
    });
}
