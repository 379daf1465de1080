//! Our work as commits: one for each fix of Candle's own code, and then one for each crate. A crate
//! comes after those that it depends on.

use super::base::Published;
use super::cargo_toml::{Manifest, MANIFEST};
use super::fixes;
use super::git::{Commit, Repository};
use super::manifest::{self, OVERLAY};
use super::ordinary::{self, subfolder, Crate};
use anyhow::{bail, Context, Result};
use candle_overlay::Tree;
use std::collections::BTreeSet;
use std::path::Path;

const GUIDE: &str = include_str!("ROCM.md");

/// `workspace` is the text of Candle's root manifest, which the commits edit.
pub fn commits(checkout: &Path, published: &Published, workspace: &str) -> Result<Vec<Commit>> {
    let checkout = Repository::open(checkout)?.crate_files()?;
    let mut workspace = Manifest::parse(workspace)?;
    let (mut fixes, mut commits) = (Vec::new(), Vec::new());
    for ours in shipped_crates(&checkout)? {
        let commit = match published.0.get(&*ours.folder) {
            Some(upstream) => extend_crate(&ours, upstream, &mut workspace, &mut fixes),
            None => add_crate(&ours, &checkout, &mut workspace),
        };
        let mut commit = commit.with_context(|| format!("cannot fork {}", ours.folder))?;
        commit.files.set(MANIFEST, workspace.0.to_string());
        refuse_overlay(&commit.files)?;
        commits.push(commit);
    }
    let mut files = Tree::default();
    files.set("ROCM.md", GUIDE);
    let message = "Describe how to use the ROCm backend\n".to_owned();
    commits.push(Commit { message, files });
    Ok(fixes.into_iter().chain(commits).collect())
}

fn extend_crate(
    ours: &Crate,
    upstream: &Tree,
    workspace: &mut Manifest,
    fixes: &mut Vec<Commit>,
) -> Result<Commit> {
    let files = ordinary::changes(ours, upstream, workspace)?;
    for fix in fixes::split(&ours.files, upstream, &files)? {
        let message = format!("{}: {}\n", ours.folder, fix.subject);
        fixes.push(Commit {
            message,
            files: ours.placed(&fix.files),
        });
    }
    let subject = format!("Support ROCm in {}", ours.folder);
    Ok(ours.commit(&subject, &files))
}

fn add_crate(ours: &Crate, checkout: &Tree, workspace: &mut Manifest) -> Result<Commit> {
    // As a member it would turn on its ROCm features in every build of the whole workspace.
    workspace.extend(&["workspace", "exclude"], &[ours.folder.to_owned()])?;
    let mut files = ours.files.clone();
    files.set(MANIFEST, ours.manifest.0.to_string());
    for (path, text) in checkout.files() {
        if path.starts_with("LICENSE") {
            files.set(path, text);
        }
    }
    Ok(ours.commit(&format!("Add {}", ours.folder), &files))
}

impl Crate {
    fn commit(&self, subject: &str, changes: &Tree) -> Commit {
        let description = self.manifest.get(&["package", "description"]);
        let body = description.and_then(|item| item.as_str()).unwrap_or("");
        let message = format!("{subject}\n\n{body}\n");
        Commit {
            message,
            files: self.placed(changes),
        }
    }

    fn placed(&self, changes: &Tree) -> Tree {
        let mut files = Tree::default();
        for (path, bytes) in changes.files() {
            files.set(&format!("{}/{path}", self.folder), bytes);
        }
        files
    }
}

/// The crates named `candle-*` and those beside them that they need, dependencies first.
fn shipped_crates(checkout: &Tree) -> Result<Vec<Crate>> {
    let workspace = Manifest::parse(checkout.text(MANIFEST)?)?;
    let (mut seen, mut crates) = (BTreeSet::new(), Vec::new());
    for (folder, file) in checkout.paths().filter_map(|path| path.split_once('/')) {
        if folder.starts_with("candle-") && file == MANIFEST {
            visit(folder, checkout, &workspace, &mut seen, &mut crates)?;
        }
    }
    Ok(crates)
}

fn visit(
    folder: &str,
    checkout: &Tree,
    workspace: &Manifest,
    seen: &mut BTreeSet<String>,
    crates: &mut Vec<Crate>,
) -> Result<()> {
    if !seen.insert(folder.to_owned()) {
        return Ok(());
    }
    let files = subfolder(checkout, folder);
    let Ok(text) = files.text(MANIFEST) else {
        bail!("a crate depends on ../{folder}, where git sees no {MANIFEST}");
    };
    let mut manifest = Manifest::parse(text).with_context(|| format!("in {folder}"))?;
    manifest::detach(&mut manifest, workspace)?;
    let root = "../".repeat(folder.split('/').count());
    for dependency in manifest.dependencies() {
        let sibling = dependency.text("path").and_then(|p| p.strip_prefix(&root));
        if let Some(sibling) = sibling.filter(|_| dependency.package() != OVERLAY) {
            visit(sibling, checkout, workspace, seen, crates)?;
        }
    }
    crates.push(Crate {
        folder: folder.to_owned(),
        manifest,
        files,
    });
    Ok(())
}

/// A use of the overlay that nothing here knows how to undo would leave a fork that cannot build.
fn refuse_overlay(files: &Tree) -> Result<()> {
    for path in files.paths() {
        let text = files.text(path).unwrap_or_default();
        for trace in [OVERLAY, "candle_overlay", "\"/upstream/"] {
            if text.contains(trace) {
                bail!("{path} has `{trace}`, and the fork has no overlay");
            }
        }
    }
    Ok(())
}
