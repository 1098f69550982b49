//! `awpd audit verify`.

#![no_main]

use awpd_gateway::audit::verify;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (_file, source) = awpd_fuzz::log_file(bytes);
    let _ = verify::header(&source);
    if let Ok(intact) = verify::check(&source) {
        assert_eq!(intact.records as usize, memchr::memchr_iter(b'\n', bytes).count());
    }
});
