//! Starts the calling test again, as the ranks of a job.

use crate::{assert_works, PATIENCE};
use candle::rocm_backend::Communicator;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::{env, thread};

const READY: &str = "this rank is ready";

/// The rank, in a process that is one.
pub fn own_rank() -> Option<usize> {
    Some(env::var("RANK").ok()?.parse().unwrap())
}

/// It tells the test's first process once a collective has worked.
pub fn join() -> Communicator {
    let rank = Communicator::from_env().unwrap();
    rank.set_timeout(PATIENCE);
    assert_works(&rank);
    println!("\n{READY}");
    rank
}

pub fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

/// Adds this test, on a machine with so many GPUs, to a command that takes a program.
pub fn this_test(mut command: Command, gpus: usize) -> Command {
    let targets = env::var("CANDLE_SIM_ARCH").expect("run this with `make test-rccl`");
    let targets = Vec::from_iter(targets.split(',').take(gpus));
    command.arg(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command.env("CANDLE_SIM_ARCH", targets.join(","));
    command
}

pub fn as_rank(command: &mut Command, [rank, local, size]: [usize; 3], at: (&str, u16)) {
    command.envs([
        ("RANK", rank.to_string()),
        ("LOCAL_RANK", local.to_string()),
        ("WORLD_SIZE", size.to_string()),
        ("MASTER_ADDR", at.0.to_string()),
        ("MASTER_PORT", at.1.to_string()),
    ]);
}

/// The commands of all the ranks, on one machine.
pub fn on_loopback<const N: usize>() -> [Command; N] {
    let port = free_port();
    std::array::from_fn(|rank| {
        let mut command = this_test(Command::new("env"), N);
        as_rank(&mut command, [rank, rank, N], ("127.0.0.1", port));
        command
    })
}

/// It is killed when dropped.
pub struct Process(Child);

impl Process {
    pub fn start(mut command: Command) -> Self {
        Self(command.stdout(Stdio::piped()).spawn().unwrap())
    }

    fn wait_for(&mut self, text: &str) {
        let output = self.0.stdout.as_mut().unwrap();
        let mut lines = BufReader::with_capacity(1, output).lines();
        assert!(lines.any(|line| line.unwrap().contains(text)), "no {text}");
    }

    pub fn wait_until_ready(&mut self) {
        self.wait_for(READY);
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the child has not been waited for, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.0.id() as i32, signal) }, 0);
    }

    pub fn assert_status(mut self, status: i32) {
        self.0.stdout.as_mut().map(std::io::read_to_string);
        assert_eq!(self.0.wait().unwrap().code(), Some(status));
    }

    pub fn assert_passes(mut self) {
        self.wait_for("1 passed");
        self.assert_status(0);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
