//! PostgreSQL under `pgbench`. It refuses to run as root, so each contender gives it another user.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::contender::{Contender, Grant};
use crate::servers::{Server, free_port};
use crate::stage::{Result, Stage, output_of};

const SERVER: Server = Server {
    command: "{here}/postgresql/postgres -D {here}/cluster -c config_file={here}/settings",
    settings: "listen_addresses = '127.0.0.1'
        port = {port}
        unix_socket_directories = ''
        fsync = off
        autovacuum = off",
    load: pgbench,
};

/// Runs a program natively as `nobody`, with the caller's files as its own.
const AS_NOBODY: [&str; 3] = ["unshare", "--map-user=65534", "--map-group=65534"];

pub fn time_transaction(stage: &Stage, contender: Contender) -> Result<f64> {
    if !stage.path("postgresql").exists() {
        let programs = output_of(Command::new("pg_config").arg("--bindir"))?;
        std::os::unix::fs::symlink(programs.trim(), stage.path("postgresql"))?;
        let arguments = "postgresql/initdb --no-sync --no-locale --auth=trust -U bench template";
        output_of(stage.command("env").args(AS_NOBODY).args(arguments.split(' ')))?;
    }
    output_of(stage.command("cp").args(["-a", "template", "cluster"]))?;
    let port = free_port()?;
    let mut runner = contender.linux(stage, Grant::Port(port));
    runner.args(if contender.is_clathra() { &["--user", "65534"][..] } else { &AS_NOBODY });
    let time = SERVER.serve(stage, runner, port);
    fs::remove_dir_all(stage.path("cluster"))?;
    time
}

fn pgbench(port: u16) -> Result<f64> {
    let run = |program: &str, options: &str| {
        let options = format!("-h 127.0.0.1 -p {port} -U bench {options}");
        output_of(Command::new(program).args(options.split_whitespace()))
    };
    // It listens before it takes clients.
    for _ in (0..100).take_while(|_| run("pg_isready", "").is_err()) {
        sleep(Duration::from_millis(50));
    }
    run("pgbench", "--initialize --scale=4 postgres")?;
    let report = run("pgbench", "--no-vacuum --client=4 --time=2 postgres")?;
    let rate = report.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next());
    Ok(1e9 / rate.ok_or(report.as_str())?.parse::<f64>()?)
}
