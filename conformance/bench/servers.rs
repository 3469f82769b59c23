//! Servers under load, from a client on the host's loopback.

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::contender::{Contender, Grant};
use crate::memory::descendants;
use crate::stage::{Result, Stage, output_of};

pub struct Server {
    /// In it and in the file `settings`, `{port}` and `{here}` are filled in.
    pub command: &'static str,
    pub settings: &'static str,
    /// Loads the server at a port, and returns the nanoseconds for each request.
    pub load: fn(u16) -> Result<f64>,
}

pub const REDIS: Server = Server {
    command: "/usr/bin/redis-server {here}/settings",
    settings: "bind 127.0.0.1\nport {port}\nsave ''\n",
    load: redis_benchmark,
};

pub const NGINX: Server = Server {
    command: "/usr/sbin/nginx -e stderr -c {here}/settings",
    // Under bubblewrap root cannot become another user. nginx ignores `user` for anyone else.
    settings: "daemon off; user root; worker_processes 1; pid {here}/pid; events {}
        http {
            access_log off; sendfile on; keepalive_requests 1000;
            client_body_temp_path /tmp; fastcgi_temp_path /tmp; proxy_temp_path /tmp;
            scgi_temp_path /tmp; uwsgi_temp_path /tmp;
            server { listen 127.0.0.1:{port}; root {here}; }
        }",
    load: wrk,
};

pub const APACHE: Server = Server {
    command: "/usr/sbin/apache2 -D FOREGROUND -f {here}/settings",
    settings: "ServerRoot /usr/lib/apache2
        LoadModule mpm_prefork_module modules/mod_mpm_prefork.so
        LoadModule authz_core_module modules/mod_authz_core.so
        DefaultRuntimeDir {here}
        PidFile {here}/pid
        ErrorLog /dev/null
        User #65534
        Group #65534
        ServerName localhost
        Listen 127.0.0.1:{port}
        DocumentRoot {here}
        StartServers 16
        MaxSpareServers 16
        MaxKeepAliveRequests 1000",
    load: wrk,
};

impl Server {
    pub fn time_request(&self, stage: &Stage, contender: Contender) -> Result<f64> {
        let port = free_port()?;
        self.serve(stage, contender.linux(stage, Grant::Port(port)), port)
    }

    /// Starts the server with `runner`, loads it and ends it.
    pub fn serve(&self, stage: &Stage, mut runner: Command, port: u16) -> Result<f64> {
        let here = stage.path("").display().to_string();
        let fill = |text: &str| {
            text.replace("{port}", &port.to_string()).replace("{here}", here.trim_end_matches('/'))
        };
        fs::write(stage.path("settings"), fill(self.settings))?;
        fs::write(stage.path("page.html"), [b'x'; 1024])?;
        // One that was killed left its number, which is another process's in the next sandbox.
        let _ = fs::remove_file(stage.path("pid"));
        // Apache signals its whole process group.
        runner.process_group(0);
        runner.args(self.command.split(' ').map(fill));
        let log = File::create(stage.path("log"))?;
        let mut server = Running(runner.stdout(log.try_clone()?).stderr(log).spawn()?);
        let start = Instant::now();
        while let Err(error) = TcpStream::connect(("127.0.0.1", port)) {
            if server.0.try_wait()?.is_some() || start.elapsed() > Duration::from_secs(30) {
                let log = fs::read_to_string(stage.path("log"))?;
                return Err(format!("the server does not answer: {error}\n{log}").into());
            }
            thread::sleep(Duration::from_millis(20));
        }
        (self.load)(port)
    }
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let first = Pid::from_child(&self.0);
        let all = descendants(first);
        // The others may have ended with the first.
        let _ = kill_process(first, Signal::TERM).map(|()| self.0.wait());
        all.into_iter().skip(1).for_each(|pid| _ = kill_process(pid, Signal::KILL));
    }
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

fn redis_benchmark(port: u16) -> Result<f64> {
    let options = format!("-p {port} --csv -c 50 -n 50000 -t set,get");
    let report = output_of(Command::new("redis-benchmark").args(options.split(' ')))?;
    let rates = report.lines().skip(1).filter_map(|line| line.split('"').nth(3));
    let times = rates.map(|rate| Ok(1e9 / rate.parse::<f64>()?)).collect::<Result<Vec<_>>>()?;
    Ok(times.iter().sum::<f64>() / times.len() as f64)
}

fn wrk(port: u16) -> Result<f64> {
    let options = format!("-t 1 -c 16 -d 1 http://127.0.0.1:{port}/page.html");
    let report = output_of(Command::new("wrk").args(options.split(' ')))?;
    let rate = report.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
    match rate.filter(|_| !report.contains("Non-2xx") && !report.contains("Socket errors")) {
        Some(rate) => Ok(1e9 / rate.trim().parse::<f64>()?),
        None => Err(report.into()),
    }
}
