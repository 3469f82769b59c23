//! What an enclave costs, on the simulator. Its times say nothing of hardware; its counts do.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::workloads::{Bench, Result, output_of};

const BACKEND: [&str; 3] = ["run", "--backend", "sgx-sim"];

impl Bench {
    /// The nanoseconds that an operation of `guest.c` takes in an enclave of the default size.
    pub fn time_in_enclave(&self, operation: &str) -> Result<f64> {
        let mut command = self.clathra();
        Ok(output_of(command.args(BACKEND).args(["./guest", operation]))?.trim().parse()?)
    }

    /// The enclave exits and the system calls in the whole life of a Redis that 50 clients load.
    pub fn count_exits(&self) -> Result<(f64, f64)> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
        let mut server = self.clathra();
        server.args(BACKEND).args([
            "--stats",
            "stats.json",
            "--listen",
            &format!("127.0.0.1:{port}"),
        ]);
        server.args(["redis-server", "--bind", "127.0.0.1", "--port", &port, "--save", ""]);
        let mut server = server.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let client = |program: &str, arguments: &str| {
            output_of(Command::new(program).args(["-p", &port]).args(arguments.split(' ')))
        };

        let start = Instant::now();
        while client("redis-cli", "ping").is_err() && start.elapsed() < Duration::from_secs(30) {
            thread::sleep(Duration::from_millis(50));
        }
        let loaded = client("redis-benchmark", "-q -c 50 -n 50000 -t set,get")
            .and_then(|_| client("redis-cli", "shutdown"));
        if loaded.is_err() {
            server.kill()?;
        }
        server.wait()?;
        loaded?;
        let counts: serde_json::Value =
            serde_json::from_slice(&fs::read(self.path("stats.json"))?)?;
        let count = |name: &str| counts[name].as_f64().ok_or("the statistics lack a count");
        Ok((count("enclave_exits")?, count("syscalls")?))
    }
}
