//! What the targets share. `tests/fuzz/run` runs them.

use awpd_gateway::audit::Source;
use std::io::Write;
use tempfile::NamedTempFile;

/// The file must outlive its source.
pub fn log_file(content: &[u8]) -> (NamedTempFile, Source) {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(content).unwrap();
    let source = Source::File(file.path().into());
    (file, source)
}
