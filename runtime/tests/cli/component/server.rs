//! A running `clathra serve`, and a client for it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, ChildStderr, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};

use super::handler;
use crate::scene::Scene;

pub struct Server {
    pub address: SocketAddr,
    pub scene: Scene,
    process: Child,
    log: BufReader<ChildStderr>,
}

pub fn free_address(host: &str) -> SocketAddr {
    TcpListener::bind((host, 0)).unwrap().local_addr().unwrap()
}

impl Server {
    /// Serves a handler that runs `code`. The options are words with spaces between.
    pub fn of(options: &str, code: &str) -> Self {
        let scene = Scene::new();
        scene.file("guest", handler(code));
        let address = free_address("127.0.0.1");
        Self::start(scene, address, &format!("serve --addr {address} {options} ./guest"))
    }

    /// Returns when the command has said that it listens on `address`.
    pub fn start(scene: Scene, address: SocketAddr, command: &str) -> Self {
        let mut command = scene.command(&command.split_whitespace().collect::<Vec<_>>());
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let log = BufReader::new(process.stderr.take().unwrap());
        let mut server = Self { address, scene, process, log };
        assert_eq!(server.logged(), format!("clathra: serving http://{address}\n"));
        server
    }

    /// The next line on standard error.
    pub fn logged(&mut self) -> String {
        let mut line = String::new();
        self.log.read_line(&mut line).unwrap();
        line
    }

    pub fn send(&self, bytes: &str) -> Client {
        let mut client = Client(BufReader::new(TcpStream::connect(self.address).unwrap()));
        client.send(bytes);
        client
    }

    pub fn ask(&self, path: &str) -> Client {
        self.send(&format!("GET {path} HTTP/1.1\r\nhost: test\r\n\r\n"))
    }

    #[track_caller]
    pub fn answers(&self, path: &str, body: &str) {
        let mut client = self.ask(path);
        assert_eq!((client.status(), client.body().as_deref()), (200, Some(body)));
    }

    pub fn terminate(&self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
    }

    pub fn status(&mut self) -> Option<i32> {
        self.process.wait().unwrap().code()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub struct Client(BufReader<TcpStream>);

impl Client {
    pub fn send(&mut self, bytes: &str) {
        self.0.get_mut().write_all(bytes.as_bytes()).unwrap();
    }

    /// Sends from another thread, so that this one can read meanwhile.
    pub fn upload(&self, bytes: String) {
        let mut stream = self.0.get_ref().try_clone().unwrap();
        thread::spawn(move || stream.write_all(bytes.as_bytes()));
    }

    /// All that comes until the server closes the connection.
    pub fn rest(&mut self) -> io::Result<String> {
        io::read_to_string(&mut self.0)
    }

    /// Reads the head of a response.
    pub fn status(&mut self) -> u16 {
        let status = self.line().unwrap().split(' ').nth(1).unwrap().parse().unwrap();
        while !self.line().unwrap().is_empty() {}
        status
    }

    /// Reads a chunked body. `None` if it is cut short.
    pub fn body(&mut self) -> Option<String> {
        let mut body = String::new();
        loop {
            let length = u64::from_str_radix(&self.line()?, 16).unwrap();
            self.0.by_ref().take(length).read_to_string(&mut body).ok()?;
            self.line()?;
            if length == 0 {
                return Some(body);
            }
        }
    }

    /// `None` when the server has closed the connection.
    pub fn line(&mut self) -> Option<String> {
        self.0.by_ref().lines().next()?.ok()
    }
}
