//! Runs another of this program's commands in a process of its own, so that whatever a GPU or its
//! libraries do to that process, this one can say so.

use anyhow::{Context, Result};
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{channel, Sender};
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

pub enum Line {
    Output(String),
    Error(String),
}

pub enum Ending {
    Exited(ExitStatus),
    TimedOut(Duration),
}

impl Ending {
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Exited(status) if status.success())
    }

    /// Whether the command never got to say what went wrong.
    pub fn is_abrupt(&self) -> bool {
        !matches!(self, Self::Exited(status) if matches!(status.code(), Some(0 | 1)))
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "ended with {status}"),
            Self::TimedOut(limit) => write!(f, "did not finish within {} s", limit.as_secs()),
        }
    }
}

pub fn command(arguments: &str) -> Result<Command> {
    let mut command = Command::new(env::current_exe().context("cannot find this program")?);
    command.args(arguments.split_whitespace());
    Ok(command)
}

/// Hands over each line as it is printed, and kills the process at the time limit.
pub fn watch(
    command: &mut Command,
    limit: Duration,
    mut on_line: impl FnMut(Line) -> Result<()>,
) -> Result<Ending> {
    let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().context("cannot start this program again")?;
    let (sender, lines) = channel();
    forward(child.stdout.take(), Line::Output, sender.clone());
    forward(child.stderr.take(), Line::Error, sender);
    let start = Instant::now();
    let left = || limit.checked_sub(start.elapsed());
    let mut follow = || {
        while let Some(line) = left().and_then(|left| lines.recv_timeout(left).ok()) {
            on_line(line)?;
        }
        while left().is_some() {
            if let Some(status) = child.try_wait()? {
                return Ok(Ending::Exited(status));
            }
            thread::sleep(Duration::from_millis(2));
        }
        Ok(Ending::TimedOut(limit))
    };
    let ending = follow();
    // There is no wait after this: a process that is stuck in the driver may never go.
    let _ = child.kill();
    // Its last line may be unfinished, and name what it was doing.
    while let (Ok(_), Ok(line)) = (&ending, lines.recv_timeout(Duration::from_secs(1))) {
        on_line(line)?;
    }
    ending
}

fn forward(pipe: Option<impl Read + Send + 'static>, kind: fn(String) -> Line, to: Sender<Line>) {
    thread::spawn(move || {
        let lines = BufReader::new(pipe?).split(b'\n').map_while(Result::ok);
        let mut lines = lines.map(|line| kind(String::from_utf8_lossy(&line).into()));
        lines.try_for_each(|line| to.send(line)).ok()
    });
}
