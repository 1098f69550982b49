//! The codec and the lifecycle against the data in the installed conformance suite.

use awpd_proto::frame::{self, Header};
use awpd_proto::lifecycle::{Reason, State};
use awpd_proto::packed::{Proprio, Setpoint};
use awpd_proto::rpc::Message;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, from_value, json};

fn specification(name: &str) -> Value {
    let dir = std::env::var("AWP_SPEC_DIR")
        .expect("run this through tests/run, which installs the suite and sets AWP_SPEC_DIR");
    serde_json::from_slice(&std::fs::read(format!("{dir}/{name}")).unwrap()).unwrap()
}

#[test]
fn the_decoder_passes_every_official_vector() {
    let vectors = specification("frames.json")["vectors"].as_array().unwrap().clone();
    assert!(vectors.len() >= 20);
    for vector in vectors {
        let hex = vector["hex"].as_str().unwrap().as_bytes();
        let mut bytes = vec![0; hex.len() / 2];
        faster_hex::hex_decode(hex, &mut bytes).unwrap();
        let (header, payload) = match frame::decode(&bytes) {
            Ok(frame) => frame,
            Err(error) => {
                assert_eq!(error.to_string(), vector["expect_error"], "{}", vector["name"]);
                continue;
            }
        };
        let decoded = json!({
            "channel_id": header.channel_id, "seq": header.seq, "ts_mono_ns": header.ts_mono_ns,
            "tick": header.tick, "ts_sim_ns": header.ts_sim_ns, "ts_send_ns": header.ts_send_ns,
            "keyframe": header.flags & frame::KEYFRAME != 0, "end_of_burst": header.flags & frame::END_OF_BURST != 0,
            "payload_hex": faster_hex::hex_string(payload),
        });
        for (field, value) in decoded.as_object().unwrap() {
            assert_eq!(*value, vector["expect"][field], "{field} of {}", vector["name"]);
        }
    }
}

#[test]
fn the_lifecycle_allows_exactly_the_official_transitions() {
    let lifecycle = specification("lifecycle.json");
    let transitions = lifecycle["transitions"].as_array().unwrap();
    let states: Vec<_> = lifecycle["states"]
        .as_object()
        .unwrap()
        .keys()
        .filter(|name| *name != "submitted")
        .collect();
    let reasons = specification("schemas/common.schema.json")["$defs"]["status_reason"]["anyOf"][0]
        ["enum"]
        .clone();
    for (from, to) in states.iter().flat_map(|from| states.iter().map(move |to| (*from, *to))) {
        let row = transitions.iter().find(|row| row["from"] == *from && row["to"] == *to);
        let [from, to]: [State; 2] = from_value(json!([from, to])).unwrap();
        for name in reasons.as_array().unwrap() {
            let listed = row
                .and_then(|row| row["reasons"].as_array())
                .is_some_and(|listed| listed.contains(name));
            let reason: Reason = from_value(name.clone()).unwrap();
            assert_eq!(from.may_become(to, Some(reason)), listed, "{from} to {to} for {reason}");
        }
        let needs_reason =
            matches!(to, State::Rejected | State::Failed | State::Cancelled | State::Cancelling);
        assert_eq!(from.may_become(to, None), row.is_some() && !needs_reason, "{from} to {to}");
    }
}

fn headers() -> impl Strategy<Value = Header> {
    let stamp = || 0..=awpd_proto::MAX_INTEGER;
    let extensions = (
        proptest::option::of(stamp()),
        proptest::option::of(-1000..1000_i64),
        proptest::option::of(stamp()),
    );
    (proptest::sample::select(&[0, 1, 2, 3, 9, 11][..]), any::<u16>(), stamp(), stamp(), extensions)
        .prop_map(|(flags, channel_id, seq, ts_mono_ns, (tick, ts_sim_ns, ts_send_ns))| Header {
            flags,
            channel_id,
            seq,
            ts_mono_ns,
            tick,
            ts_sim_ns,
            ts_send_ns,
        })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn frames_survive_both_encodings(header in headers(), payload in vec(any::<u8>(), 0..100)) {
        let bytes = header.to_vec(&payload);
        prop_assert_eq!(frame::decode(&bytes), Ok((header, &payload[..])));
        let Ok(Message::Notification { params, .. }) = Message::parse(&header.to_inline("obs.frame", &payload)) else { panic!() };
        prop_assert_eq!(frame::decode_inline(&params), Ok((header, payload)));
    }

    #[test]
    fn a_frame_cut_short_is_refused_and_a_damaged_one_never_panics(
        header in headers(), payload in vec(any::<u8>(), 0..300), at: proptest::sample::Index, byte: u8,
    ) {
        let mut bytes = header.to_vec(&payload);
        prop_assert!(frame::decode(&bytes[..at.index(bytes.len())]).is_err());
        *at.get_mut(&mut bytes) = byte;
        if let Ok((_, payload)) = frame::decode(&bytes) {
            let _ = (Setpoint::decode(payload, 7), Proprio::decode(payload));
        }
    }
}
