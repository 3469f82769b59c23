//! What an enclave costs, on the simulator. Its times say nothing of hardware; its counts do.

use std::fs;

use crate::contender::{Contender, Grant};
use crate::servers::{REDIS, free_port};
use crate::stage::{Result, Stage, figure_of};

const BACKEND: [&str; 2] = ["--backend", "sgx-sim"];

impl Stage {
    /// The time of a fork into a pooled enclave, over that of one which has to build its enclave.
    pub fn pooled_fork(&self) -> Result<f64> {
        let time = |operation| {
            let mut command = Contender::Clathra.linux(self, Grant::Nothing);
            figure_of(command.args(BACKEND).args(["./linux", operation]))
        };
        Ok(time("refork")? / time("first-fork")?)
    }

    /// Enclave exits over system calls, in the whole life of a Redis under load.
    pub fn exits_per_call(&self) -> Result<f64> {
        let port = free_port()?;
        let mut command = Contender::Clathra.linux(self, Grant::Port(port));
        command.args(BACKEND).args(["--stats", "stats.json"]);
        REDIS.serve(self, command, port)?;
        let counts: serde_json::Value =
            serde_json::from_slice(&fs::read(self.path("stats.json"))?)?;
        let count = |name: &str| counts[name].as_f64().ok_or("the statistics lack a count");
        Ok(count("enclave_exits")? / count("syscalls")?)
    }
}
