//! `cargo xtask fork` and `dist`: our work as an ordinary Candle repository. See docs/upstream.md.

mod base;
mod build_script;
pub mod cargo_toml;
mod crate_root;
mod fixes;
pub mod git;
mod macros;
mod manifest;
mod ordinary;
mod series;
mod without_backend;

use crate::paths::{checkout, target_folder};
use anyhow::{ensure, Context, Result};
use base::Published;
use candle_overlay::VERSION;
use cargo_toml::MANIFEST;
use git::{Commit, Repository};
use std::collections::BTreeSet;
use std::fs;
use std::path::{self, Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// A new or empty folder. With --onto, the branch is checked out there as a worktree
    #[arg(required_unless_present = "onto")]
    dir: Option<PathBuf>,
    /// Put our commits on a new branch of this clone of Candle
    #[arg(long, value_name = "CLONE")]
    onto: Option<PathBuf>,
    /// The new branch [default: main, or rocm with --onto]
    #[arg(long)]
    branch: Option<String>,
    /// Start from this commit of the clone [default: the one that the crates were published from]
    #[arg(long, value_name = "COMMIT", requires = "onto")]
    base: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let folder = args.dir.map(path::absolute).transpose()?;
    folder.as_deref().map(ensure_vacant).transpose()?;
    let Some(clone) = args.onto else {
        let folder = folder.context("name a folder")?;
        let branch = args.branch.as_deref().unwrap_or("main");
        let repository = create(&folder, branch)?;
        repository.run(&["reset", "--quiet", "--hard"])?;
        println!("{}", repository.log(branch)?);
        println!("Wrote {}", folder.display());
        return Ok(());
    };
    let branch = args.branch.as_deref().unwrap_or("rocm");
    let repository = Repository::open(&clone)?;
    let base = add_branch(&repository, branch, args.base.as_deref())?;
    println!(
        "{}",
        repository.log(&format!("{base}..refs/heads/{branch}"))?
    );
    println!("Added the branch {branch} to {}", clone.display());
    if let Some(folder) = folder {
        let folder = folder.to_string_lossy();
        repository.run(&["worktree", "add", "--quiet", &folder, branch])?;
        println!("Checked it out in {folder}");
    }
    Ok(())
}

pub fn dist() -> Result<()> {
    let folder = target_folder()?.join("dist");
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let scratch = tempfile::tempdir_in(&folder)?;
    let name = format!("candle-rocm-{VERSION}");
    let file = format!("{name}.tar.gz");
    let (prefix, output) = (format!("--prefix={name}/"), format!("--output={file}"));
    create(scratch.path(), "main")?.run(&["archive", &prefix, &output, "main"])?;
    fs::rename(scratch.path().join(&file), folder.join(&file))?;
    println!("{}", folder.join(file).display());
    Ok(())
}

fn ensure_vacant(folder: &Path) -> Result<()> {
    // Creating the missing folder would make `missing/..` mean one that is not checked here.
    for step in folder.ancestors().filter(|step| step.ends_with("..")) {
        ensure!(
            step.exists(),
            "{} does not exist",
            step.parent().unwrap_or(step).display()
        );
    }
    let is_empty = || fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(
        !folder.exists() || is_empty(),
        "{} exists and is not an empty folder",
        folder.display()
    );
    Ok(())
}

/// A new repository, with nothing checked out yet.
fn create(folder: &Path, branch: &str) -> Result<Repository> {
    git::check_branch_name(branch)?;
    let published = Published::get()?;
    let mut files = published.layout()?;
    let root = published.workspace_manifest()?;
    let ours = series::commits(checkout(), &published, &root)?;
    files.set(MANIFEST, root);
    files.set(".gitignore", "target/\nCargo.lock\n");
    let message = format!(
        "Import Candle {VERSION}\n\n\
         The published crates, with their original manifests. Candle's workspace\n\
         manifest is not published: this one is derived from theirs.\n\n\
         Candle's commit: {}\n",
        published.commit()?
    );
    let mut commits = vec![Commit { message, files }];
    commits.extend(ours);
    // Downloading and merging take long enough for something to appear there.
    ensure_vacant(folder)?;
    let repository = Repository::create(folder, branch)?;
    repository.import(branch, None, &commits)?;
    Ok(repository)
}

/// Touches neither the clone's files nor its index. Returns the commit that the branch starts from.
fn add_branch(clone: &Repository, branch: &str, base: Option<&str>) -> Result<String> {
    git::check_branch_name(branch)?;
    ensure!(
        clone.commit(&format!("refs/heads/{branch}")).is_none(),
        "the clone already has a branch {branch}: name another with --branch"
    );
    let published = Published::get()?;
    let wanted = base.map_or_else(|| published.commit(), |base| Ok(base.to_owned()))?;
    let base = clone.commit(&wanted).with_context(|| {
        format!(
            "the clone has no commit {wanted}: fetch Candle {VERSION} into it, or name that \
             release's commit with --base"
        )
    })?;
    let root = clone.file(&base, MANIFEST);
    let root = root.with_context(|| format!("{wanted} has no {MANIFEST}: is this Candle?"))?;
    let commits = series::commits(checkout(), &published, &String::from_utf8(root)?)?;
    let release = published.layout()?;
    let written = commits.iter().flat_map(|commit| commit.files.paths());
    let differing: Vec<&str> = BTreeSet::from_iter(written)
        .into_iter()
        .filter(|path| *path != MANIFEST && clone.file(&base, path).as_deref() != release.get(path))
        .collect();
    ensure!(
        differing.is_empty(),
        "our commits would overwrite these files, in which {wanted} differs from Candle \
         {VERSION}:\n  {}\nStart from the release, and merge later work into the branch.",
        differing.join("\n  ")
    );
    clone.import(branch, Some(&base), &commits)?;
    Ok(base)
}
