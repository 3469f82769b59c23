//! Any bytes are either a manifest, or an error that can be shown on a terminal.
#![no_main]

use std::path::Path;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(error) = clathra_manifest::parse(Path::new("app/clathra.toml"), bytes) {
        let shown = error.to_string();
        assert!(shown.starts_with("error: "), "{shown:?}");
        assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{shown:?}");
    }
});
