//! An ordinary Rust program, which is built for Linux and as a Fortanix enclave.

use std::collections::HashMap;
use std::hint::black_box;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{env, panic, process, thread};

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments[0].as_str() {
        "arguments" => println!("{:?}", &arguments[1..]),
        "streams" => streams(),
        "threads" => threads(),
        "unwinding" => {
            panic::set_hook(Box::new(|_| {}));
            let caught = panic::catch_unwind(|| panic!("caught")).unwrap_err();
            println!("{:?}", caught.downcast_ref::<&str>());
        }
        "tcp" => println!("{:?}", tcp(&arguments[1]).map_err(|error| error.kind())),
        "exit" => {
            thread::spawn(spin);
            println!("leaving a thread behind");
            process::exit(0);
        }
        "overflow" => println!("{}", depth(0)),
        "spin" => spin(),
        other => panic!("no case is called {other}"),
    }
}

fn streams() {
    for line in io::stdin().lines() {
        println!("{}", line.unwrap().to_uppercase());
    }
    eprintln!("the input has ended");
}

fn threads() {
    let sums = Mutex::new(HashMap::new());
    let (sender, receiver) = mpsc::channel();
    let start = Instant::now();
    thread::scope(|scope| {
        for number in 1..=4u64 {
            let (sums, sender) = (&sums, sender.clone());
            scope.spawn(move || {
                thread::sleep(Duration::from_millis(20));
                for step in 0..50_000 {
                    *sums.lock().unwrap().entry(step % 7).or_insert(0) += step * number;
                }
                sender.send(number).unwrap();
            });
        }
    });
    assert!(start.elapsed() >= Duration::from_millis(10));
    println!("{} {}", receiver.try_iter().sum::<u64>(), sums.lock().unwrap()[&3]);
}

fn tcp(address: &str) -> io::Result<String> {
    let listener = TcpListener::bind(address)?;
    let client = TcpStream::connect(listener.local_addr()?)?;
    let server = thread::spawn(move || {
        let (stream, _) = listener.accept()?;
        let mut line = String::new();
        BufReader::new(&stream).read_line(&mut line)?;
        (&stream).write_all(line.to_uppercase().as_bytes())
    });
    (&client).write_all(b"over loopback\n")?;
    let mut answer = String::new();
    BufReader::new(&client).read_line(&mut answer)?;
    server.join().unwrap().map(|()| answer)
}

fn spin() {
    loop {
        std::hint::spin_loop();
    }
}

fn depth(so_far: u64) -> u64 {
    if black_box(so_far) == u64::MAX { 0 } else { black_box(depth(so_far + 1)) + 1 }
}
