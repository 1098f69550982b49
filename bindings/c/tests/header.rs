use std::path::Path;

#[test]
fn the_header_is_what_cbindgen_makes_of_the_source() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let builder =
        cbindgen::Builder::new().with_config(cbindgen::Config::from_root_or_default(root));
    let mut made = Vec::new();
    builder.with_src(root.join("src/lib.rs")).generate().unwrap().write(&mut made);
    let header = root.join("include/awpd.h");
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&header, &made).unwrap();
    }
    assert!(std::fs::read(header).unwrap() == made, "run this with UPDATE_HEADER=1");
}
