//! Binary and inline frames, and the packed payloads.

#![no_main]

use awpd_proto::frame;
use awpd_proto::packed::{MAX_SETPOINT_BYTES, Proprio, Setpoint};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let inline = serde_json::from_slice(bytes).ok().and_then(|it| frame::decode_inline(&it).ok());
    let binary = frame::decode(bytes).ok().map(|(header, payload)| (header, payload.to_vec()));
    let Some((header, payload)) = binary.or(inline) else { return };
    assert_eq!(frame::decode(&header.to_vec(&payload)).unwrap(), (header, &payload[..]));
    let _ = Proprio::decode(&payload);
    for joints in [1, 2, 7, 16] {
        if let Ok(setpoint) = Setpoint::decode(&payload, joints) {
            let again = Setpoint::decode(setpoint.encode(&mut [0; MAX_SETPOINT_BYTES]), joints);
            assert_eq!(again.unwrap().values(), setpoint.values());
            assert!(setpoint.values().iter().all(|value| value.is_finite()));
        }
    }
});
