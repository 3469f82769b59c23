//! WASI guests. Each is built or installed at its first use.

use crate::contender::Contender;
use crate::stage::{Result, Stage, figure_of, output_of, time_whole};

const ESBUILD_PACKAGE: &str = "@esbuild/wasi-preview1@0.27.2";
const ESBUILD: &str = "node_modules/@esbuild/wasi-preview1/esbuild.wasm";

impl Stage {
    /// The nanoseconds that an operation of `wasi.c` takes, by its own clock.
    pub fn ask_wasm(&self, contender: Contender, operation: &str) -> Result<f64> {
        self.make("wasi.wasm", "clang", "--target=wasm32-wasi -O2 wasi.c -o wasi.wasm")?;
        figure_of(contender.wasi(self, "./wasi.wasm").arg(operation))
    }

    pub fn time_esbuild(&self, contender: Contender) -> Result<f64> {
        self.make(ESBUILD, "npm", &format!("install --silent --prefix . {ESBUILD_PACKAGE}"))?;
        time_whole(contender.wasi(self, ESBUILD).arg("--version"))
    }

    fn make(&self, file: &str, program: &str, arguments: &str) -> Result<()> {
        if !self.path(file).exists() {
            output_of(self.command(program).args(arguments.split(' ')))?;
        }
        Ok(())
    }
}
