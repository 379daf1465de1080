//! Where the cost of each dispatch goes: to the log at once, and to a report as the process ends.

use crate::config::CONFIG;
use crate::{die, lock};
use kernel_cost::{Record, Report};
use std::fs::File;
use std::io::{self, Write};
use std::sync::{LazyLock, Mutex};

static REPORT: LazyLock<Mutex<Report>> = LazyLock::new(|| {
    // SAFETY: this library is never unloaded.
    unsafe { libc::atexit(print) };
    Mutex::default()
});

pub fn record(record: &Record) {
    if let Some(path) = &CONFIG.cost_log {
        if let Err(error) = append(path, record) {
            die(format!("cannot write costs to {path}: {error}"));
        }
    }
    if CONFIG.cost {
        lock(&REPORT).add(record, 1);
    }
}

/// In one write, since other queues and processes may be appending too.
fn append(path: &str, record: &Record) -> io::Result<()> {
    let mut line = serde_json::to_vec(record)?;
    line.push(b'\n');
    let mut file = File::options().create(true).append(true).open(path)?;
    file.write_all(&line)
}

extern "C" fn print() {
    // In one write, so that other processes' output does not cut into it.
    let report = lock(&REPORT).to_string();
    eprint!("{report}");
}
