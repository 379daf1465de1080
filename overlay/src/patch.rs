//! Patches: `PATH.patch` is a unified diff of upstream's `PATH`, with no context lines. Each
//! hunk's header names the item that it changes, for the reader: only line numbers place a hunk.

use crate::{outline, Tree};
use anyhow::{bail, ensure, Context, Result};
use diffy::{DiffOptions, Hunk, Line, Patch};
use std::fs;
use std::path::Path;

pub(crate) const SUFFIX: &str = ".patch";

pub fn apply(published: &Tree, patches: &Tree) -> Result<Tree> {
    let mut patched = published.clone();
    for name in patches.paths() {
        let Some(path) = name.strip_suffix(SUFFIX) else {
            continue;
        };
        // Git may check text out with CRLF on Windows; the published crates have LF.
        let patch = patches.text(name)?.replace("\r\n", "\n");
        let text = published.text(path).and_then(|old| apply_one(old, &patch));
        let text = text.with_context(|| format!("cannot apply patches/{name}"))?;
        patched.set(path, text);
    }
    Ok(patched)
}

/// Goes by line numbers alone. `diffy::apply` searches nearby, and with no context to guide it
/// may delete the wrong one of two equal lines.
pub fn apply_one(old: &str, patch: &str) -> Result<String> {
    let patch = Patch::from_str(patch)?;
    ensure!(!patch.hunks().is_empty(), "it has no hunk");
    let lines: Vec<&str> = old.split_inclusive('\n').collect();
    let (mut new, mut done) = (String::new(), 0);
    for hunk in patch.hunks() {
        // An empty range names the line before it.
        let range = hunk.old_range();
        let start = range.start().saturating_sub(range.len().min(1));
        let misfit = || format!("the hunk at line {} does not fit", range.start());
        new += &lines.get(done..start).with_context(misfit)?.concat();
        done = start;
        for line in hunk.lines() {
            if let Line::Delete(text) | Line::Context(text) = line {
                ensure!(lines.get(done) == Some(text), misfit());
                done += 1;
            }
            if let Line::Insert(text) | Line::Context(text) = line {
                new += text;
            }
        }
    }
    Ok(new + &lines[done..].concat())
}

/// Makes `patches` the only ones in the folder.
pub fn store(patches: &Tree, folder: &Path) -> Result<()> {
    patches.write(folder)?;
    for name in Tree::read(folder)?.paths() {
        if name.ends_with(SUFFIX) && patches.get(name).is_none() {
            fs::remove_file(folder.join(name))?;
        }
    }
    Ok(())
}

/// The patches that turn `published` into `edited`.
pub fn diff(published: &Tree, edited: &Tree) -> Result<Tree> {
    if let Some(path) = published.paths().find(|p| !edited.0.contains_key(*p)) {
        bail!("{path} was deleted, and a patch can only change a file: put it back");
    }
    let mut patches = Tree::default();
    for (path, bytes) in &edited.0 {
        match published.0.get(path) {
            None => bail!("{path} is not upstream's: move it into the overlay crate"),
            Some(old) if old == bytes => continue,
            Some(_) => {}
        }
        let patch = diff_one(path, published.text(path)?, edited.text(path)?);
        patches.set(&format!("{path}{SUFFIX}"), patch);
    }
    ensure!(
        apply(published, &patches)? == *edited,
        "the patches would not give the edited files back; do those have CRLF line ends?"
    );
    Ok(patches)
}

pub fn diff_one(path: &str, old: &str, new: &str) -> String {
    let mut options = DiffOptions::new();
    options
        .set_context_len(0)
        .set_original_filename(format!("a/{path}"))
        .set_modified_filename(format!("b/{path}"));
    let patch = options.create_patch(old, new);
    let (old, new) = (outline::names(path, old), outline::names(path, new));
    let mut headings = patch.hunks().iter().map(|hunk| heading(hunk, &old, &new));
    let mut text = String::new();
    for line in patch.to_string().split_inclusive('\n') {
        match line.starts_with("@@").then(|| headings.next().flatten()) {
            Some(Some(heading)) => text += &format!("{} {heading}\n", line.trim_end()),
            _ => text += line,
        }
    }
    text
}

/// The item of the first line that the hunk deletes, or else of the first that it inserts.
fn heading<'a>(hunk: &Hunk<str>, old: &'a [String], new: &'a [String]) -> Option<&'a String> {
    let sides = [(hunk.old_range(), old), (hunk.new_range(), new)];
    let mut changed = (sides.into_iter())
        .flat_map(|(range, names)| &names[range.start().saturating_sub(1)..][..range.len()]);
    changed.find(|name| !name.is_empty())
}
