//! WASI guests. Each is built or installed at its first use.

use std::process::Command;

use crate::contender::Contender;
use crate::jobs::time_once;
use crate::stage::{Result, Stage, figure_of, output_of, time_whole};

const WORK: &str = "/work";
const ESBUILD_PACKAGE: &str = "@esbuild/wasi-preview1@0.27.2";
const ESBUILD: &str = "node_modules/@esbuild/wasi-preview1/esbuild.wasm";

impl Stage {
    /// The nanoseconds that an operation of `wasi.c` takes, by its own clock.
    pub fn ask_wasm(&self, contender: Contender, operation: &str) -> Result<f64> {
        self.make("wasi.wasm", "clang", "--target=wasm32-wasi -O2 wasi.c -o wasi.wasm")?;
        figure_of(contender.wasi(self, "./wasi.wasm", WORK).arg(operation))
    }

    pub fn time_esbuild(&self, contender: Contender) -> Result<f64> {
        self.install_esbuild()?;
        time_whole(contender.wasi(self, ESBUILD, WORK).arg("--version"))
    }

    pub fn time_bundling(&self, contender: Contender) -> Result<f64> {
        self.install_esbuild()?;
        // esbuild lists every directory above its input, and only Wasmer supplies one above a mount.
        let place = if contender == Contender::Wasmer { "/work/" } else { "/" };
        let arguments = format!("{place}modules/all.js --bundle --outfile={place}out/all.js");
        self.time_wasm_job(contender.wasi(self, ESBUILD, place), &arguments)
    }

    /// The time of a job of `tree.c`.
    pub fn time_tree(&self, contender: Contender, arguments: &str) -> Result<f64> {
        self.make("tree.wasm", "clang", "--target=wasm32-wasi -O2 tree.c -o tree.wasm")?;
        self.time_wasm_job(contender.wasi(self, "./tree.wasm", WORK), arguments)
    }

    /// The time of a second run, for which the code has been compiled.
    fn time_wasm_job(&self, mut command: Command, arguments: &str) -> Result<f64> {
        self.make_inputs()?;
        command.args(arguments.split(' '));
        let mut run = || {
            self.job(Contender::Linux, &["reset", "wasm"])?;
            time_once(&mut command)
        };
        run().and_then(|_| run())
    }

    fn install_esbuild(&self) -> Result<()> {
        self.make(ESBUILD, "npm", &format!("install --silent --prefix . {ESBUILD_PACKAGE}"))
    }

    fn make(&self, file: &str, program: &str, arguments: &str) -> Result<()> {
        if !self.path(file).exists() {
            output_of(self.command(program).args(arguments.split(' ')))?;
        }
        Ok(())
    }
}
