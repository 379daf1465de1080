//! `cargo xtask rebase`: moves the overlay to another release of Candle. See docs/upstream.md.

mod conflicts;
mod manifest;
#[cfg(test)]
mod tests;

use crate::fork::cargo_toml::{Manifest, MANIFEST};
use crate::fork::git::Repository;
use crate::paths::checkout;
use anyhow::{ensure, Context, Result};
use candle_overlay::edit::Workbench;
use candle_overlay::{patch, Release, Tree, CRATES, VERSION};
use conflicts::Conflicts;
use std::fs;
use std::path::Path;

const PINS: &str = "overlay/src/upstream.rs";

#[derive(clap::Args)]
pub struct Args {
    /// A published version of Candle, in full: MAJOR.MINOR.PATCH
    version: String,
}

/// One crate, at the pinned release and at the wanted one.
struct Move {
    name: &'static str,
    old: Release,
    new: Release,
}

pub fn run(Args { version }: Args) -> Result<()> {
    let numbers = version.split('-').next().unwrap_or_default().split('.');
    ensure!(
        numbers.map(|n| n.parse::<u32>().is_ok()).eq([true; 3]),
        "`{version}` is not a version in full, such as {VERSION}"
    );
    ensure!(version != VERSION, "the overlay is at {VERSION} already");
    let mut moves = Vec::new();
    for pinned in CRATES {
        let (name, sha256, sources) = (pinned.name, pinned.sha256.into(), pinned.sources()?);
        let old = Release { sha256, sources };
        let new = Release::get(name, &version)?;
        moves.push(Move { name, old, new });
    }
    for note in rebase(checkout(), &moves, &version)? {
        println!("{note}");
    }
    println!("The overlay is at {version}. Review `git diff`, and run `make test`.");
    let search = ["grep", "-lF", VERSION, "--", ":!*.lock"];
    if let Ok(files) = Repository::open(checkout())?.run(&search) {
        println!("These still mention {VERSION}:\n{files}");
    }
    Ok(())
}

/// Changes no tracked file until every conflict is resolved. Returns what is left to the user.
fn rebase(checkout: &Path, moves: &[Move], version: &str) -> Result<Vec<String>> {
    refuse_unfinished_work(checkout, moves)?;
    let read = |path: &str| {
        fs::read_to_string(checkout.join(path)).with_context(|| format!("cannot read {path}"))
    };
    let mut conflicts = Conflicts::new(checkout.join(format!("upstream/rebase-{version}")));
    let mut pins = read(PINS)?.replace(&format!("{VERSION:?}"), &format!("{version:?}"));
    let (mut files, mut patches, mut notes) = (Tree::default(), Vec::new(), Vec::new());
    for one @ Move { name, old, new } in moves {
        let folder = checkout.join(name).join("patches");
        let moved = move_patches(one, &Tree::read(&folder)?, &mut conflicts)?;
        patches.push((moved, folder));
        pins = pins.replace(&old.sha256, &new.sha256);

        let path = format!("{name}/{MANIFEST}");
        let mut ours = Manifest::parse(&read(&path)?)?;
        let old = Manifest::parse(old.sources.text(MANIFEST)?)?;
        let new = Manifest::parse(new.sources.text(MANIFEST)?)?;
        let left = manifest::follow(&mut ours, &old, &new)?;
        notes.extend(left.iter().map(|note| format!("{path}: {note}")));
        files.set(&path, ours.0.to_string());
    }
    conflicts.ensure_resolved()?;
    files.set(PINS, pins);
    files.write(checkout)?;
    for (moved, folder) in patches {
        patch::store(&moved, &folder)?;
    }
    conflicts.remove()?;
    Ok(notes)
}

fn move_patches(one: &Move, patches: &Tree, conflicts: &mut Conflicts) -> Result<Tree> {
    let (old, new) = (&one.old.sources, &one.new.sources);
    let patched = patch::apply(old, patches)?;
    let mut merged = new.clone();
    for path in old.paths().filter(|p| old.get(p) != patched.get(p)) {
        let name = format!("{}/{path}", one.name);
        let (base, ours) = (old.text(path)?, patched.text(path)?);
        if new.get(path).is_none() {
            conflicts.file_is_gone(&name, &diffy::create_patch(base, ours).to_string())?;
            continue;
        }
        let text = match diffy::merge(base, ours, new.text(path)?) {
            Ok(text) => Some(text),
            Err(marked) => conflicts.resolution(&name, &marked)?,
        };
        if let Some(text) = text {
            merged.set(path, text);
        }
    }
    patch::diff(new, &merged)
}

/// Git must be able to undo the rebase, and an opened crate could not be saved after it.
fn refuse_unfinished_work(checkout: &Path, moves: &[Move]) -> Result<()> {
    let mut written = vec![PINS.to_owned()];
    for Move { name, old, .. } in moves {
        written.extend([format!("{name}/patches"), format!("{name}/{MANIFEST}")]);
        let workbench = Workbench {
            published: old.sources.clone(),
            patches: checkout.join(name).join("patches"),
            folder: checkout.join("upstream").join(name),
        };
        ensure!(
            !workbench.has_unsaved_edits()?,
            "upstream/{name} has unsaved edits: save and commit them first"
        );
    }
    let mut status = vec!["status", "--porcelain", "--untracked-files=all", "--"];
    status.extend(written.iter().map(String::as_str));
    let changed = Repository::open(checkout)?.run(&status)?;
    ensure!(changed.is_empty(), "commit these first:\n{changed}");
    Ok(())
}
