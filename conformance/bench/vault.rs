//! What an encrypted mount costs beyond its cipher.

use std::fs;
use std::hint::black_box;
use std::time::{Duration, Instant};

use aes_gcm::{AeadInPlace, Aes256Gcm, KeyInit};

use crate::stage::{Result, Stage, figure_of, output_of};

const MANIFEST: &str = r#"
    version = 1
    program = { path = "/guest", cwd = "/data" }
    mount = [
        { kind = "ro", path = "/guest", host = "../linux" },
        { kind = "encrypted", path = "/data", host = "vault", key = "file:key" },
    ]
"#;

impl Stage {
    /// The time of an `operation` on 1 MiB in a new vault, over the cipher's.
    pub fn vault_cost(&self, operation: &str) -> Result<f64> {
        let scratch = tempfile::tempdir_in(self.path(""))?;
        fs::create_dir(scratch.path().join("vault"))?;
        fs::write(scratch.path().join("app.toml"), MANIFEST)?;
        output_of(self.clathra().current_dir(&scratch).args(["keygen", "--storage", "key"]))?;
        let run = ["run", "-m", "app.toml", "--", operation];
        Ok(figure_of(self.clathra().current_dir(&scratch).args(run))? / time_cipher())
    }
}

/// The nanoseconds that a vault's cipher takes for 1 MiB at its best: with one key, and long messages
/// that stay in the processor's cache. Decrypting is the same work.
fn time_cipher() -> f64 {
    let (cipher, mut message) = (Aes256Gcm::new(&[1; 32].into()), vec![0; 64 << 10]);
    let (start, mut bytes) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_millis(200) {
        black_box(cipher.encrypt_in_place_detached(&[0; 12].into(), b"", &mut message).ok());
        bytes += message.len();
    }
    start.elapsed().as_nanos() as f64 / bytes as f64 * f64::from(1 << 20)
}
