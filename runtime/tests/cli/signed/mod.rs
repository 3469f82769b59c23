//! Signed enclaves, on the simulator or with `CLATHRA_TEST_SGX=hardware` on the processor.

mod attestation;
mod keys;
mod running;
mod signing;

use std::env;

use crate::scene::{KEY, Ran, Scene};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// A shell that takes its script from the host, with `sgx` for more of that table and what follows.
fn shell_manifest(sgx: &str) -> String {
    manifest(r#"path = "/bin/sh", args = ["-c"]"#, &format!("host_args = true\n{sgx}"))
}

fn manifest(program: &str, sgx: &str) -> String {
    format!("version = 1\nprogram = {{ {program} }}\n[sgx]\nsize = \"256M\"\n{sgx}\n")
}

fn mount(kind: &str, path: &str, host: &str) -> String {
    format!("[[mount]]\nkind = {kind:?}\npath = {path:?}\nhost = {host:?}\n")
}

impl Scene {
    fn try_to_sign(&self, manifest: &str) -> Ran {
        self.file("key.pem", &*KEY).file("app.toml", manifest);
        self.clathra(&["sign", "app.toml", "--key", "key.pem", "-o", "app.signed"])
    }

    /// Makes `app.signed`, and returns its MRENCLAVE.
    #[track_caller]
    fn sign(&self, manifest: &str) -> String {
        field(&self.try_to_sign(manifest).exits(0).stdout, "mrenclave")
    }

    /// Takes the simulator's line about itself out of the result.
    fn run_enclave(&self, arguments: &[&str]) -> Ran {
        let is_real = env::var_os("CLATHRA_TEST_SGX").is_some_and(|it| it == "hardware");
        let mut ran = self
            .run(&[&["--backend", if is_real { "sgx" } else { "sgx-sim" }], arguments].concat());
        let rest = ran.stderr.split_once('\n').filter(|(first, _)| first.contains("simulation"));
        ran.stderr = rest.map_or(&*ran.stderr, |(_, rest)| rest).into();
        ran
    }

    fn run_signed(&self, arguments: &[&str]) -> Ran {
        self.run_enclave(&[&["-m", "app.signed"], arguments].concat())
    }
}

#[track_caller]
fn field(output: &str, name: &str) -> String {
    let value = output.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    value.expect(output).into()
}
