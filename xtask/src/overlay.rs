//! `cargo xtask overlay`: edit the patched upstream crates as ordinary files.

use crate::paths::checkout;
use anyhow::{ensure, Result};
use candle_overlay::edit::Workbench;
use candle_overlay::{Upstream, CRATES};
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write upstream's crates, with our patches applied, to upstream/CRATE
    Open {
        /// Such as candle-core [default: all]
        crates: Vec<String>,
        /// Overwrite edits that were not saved
        #[arg(long)]
        discard: bool,
    },
    /// Save the edits in upstream/CRATE as CRATE/patches
    Save {
        /// Such as candle-core [default: all that are open]
        crates: Vec<String>,
    },
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Open { crates, discard } => {
            for upstream in select(&crates)? {
                let workbench = workbench(upstream)?;
                workbench.open(discard)?;
                println!("opened {}", workbench.folder.display());
            }
        }
        Command::Save { crates } => {
            let mut selected = select(&crates)?;
            if crates.is_empty() {
                selected.retain(|upstream| folder(upstream).exists());
            }
            ensure!(
                !selected.is_empty(),
                "no crate is open: run `cargo xtask overlay open` first"
            );
            for upstream in selected {
                let count = workbench(upstream)?.save()?;
                println!("{}: {count} patched files", upstream.name);
            }
        }
    }
    Ok(())
}

fn select(names: &[String]) -> Result<Vec<Upstream<'static>>> {
    if names.is_empty() {
        return Ok(CRATES.to_vec());
    }
    names.iter().map(|name| Upstream::named(name)).collect()
}

fn folder(upstream: &Upstream) -> PathBuf {
    checkout().join("upstream").join(upstream.name)
}

pub fn workbench(upstream: Upstream) -> Result<Workbench> {
    Ok(Workbench {
        published: upstream.sources()?,
        patches: checkout().join(upstream.name).join("patches"),
        folder: folder(&upstream),
    })
}

/// The folder of a crate that is built there, since its programs are not part of a library.
pub fn opened(name: &str) -> Result<PathBuf> {
    let workbench = workbench(Upstream::named(name)?)?;
    if workbench.has_unsaved_edits()? {
        let folder = workbench.folder.display();
        eprintln!("Building {folder} as it is, with your unsaved edits.");
    } else {
        workbench.open(false)?;
    }
    Ok(workbench.folder)
}
