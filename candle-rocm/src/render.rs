//! Renders a chat template in a process of its own. A template is a stranger's program, and a few
//! of its steps can take all the memory.

use crate::child;
use anyhow::{bail, Context, Result};
use model_files::chat::{Chat, Rendered, Template};
use rustix::process::{getrlimit, setrlimit, Resource, Rlimit};
use std::io::{self, Write};
use std::process::Stdio;

const MEBIBYTES: u64 = 256;
const SECONDS: u64 = 5;

/// As [`Template::render_all`].
pub fn chats(template: &Template, chats: &[Chat], time: i64) -> Result<Vec<Rendered>> {
    let mut command = child::command("render")?;
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn().context("cannot start this program again")?;
    if let Some(mut input) = child.stdin.take() {
        // If the child has ended already, its status says more than a broken pipe.
        let _ = input.write_all(&serde_json::to_vec(&(template, chats, time))?);
    }
    let output = child.wait_with_output()?;
    if !output.status.success() {
        bail!(
            "it needs more than {MEBIBYTES} MiB of memory or {SECONDS} s ({})",
            output.status
        );
    }
    let outcome: Result<Vec<Rendered>, String> = serde_json::from_slice(&output.stdout)?;
    outcome.map_err(anyhow::Error::msg)
}

pub fn run() -> Result<()> {
    for (resource, most) in [
        (Resource::Data, MEBIBYTES << 20),
        (Resource::Cpu, SECONDS),
        (Resource::Core, 0),
    ] {
        let limit = Some(
            getrlimit(resource)
                .current
                .map_or(most, |given| given.min(most)),
        );
        setrlimit(
            resource,
            Rlimit {
                current: limit,
                maximum: limit,
            },
        )?;
    }
    let (template, chats, time): (Template, Vec<Chat>, i64) =
        serde_json::from_reader(io::stdin().lock())?;
    let outcome = template
        .render_all(&chats, time)
        .map_err(|error| format!("{error:#}"));
    Ok(serde_json::to_writer(io::stdout().lock(), &outcome)?)
}
