//! Reading and writing git repositories.

use super::cargo_toml::MANIFEST;
use anyhow::{ensure, Context, Result};
use candle_overlay::Tree;
use std::fs;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;

pub struct Commit {
    pub message: String,
    /// Git leaves out those that are as they were.
    pub files: Tree,
}

pub struct Repository(PathBuf);

impl Repository {
    pub fn open(folder: &Path) -> Result<Self> {
        let repository = Self(folder.to_owned());
        let found = repository.run(&["rev-parse", "--git-dir"]);
        found.with_context(|| format!("{} is not a git repository", folder.display()))?;
        Ok(repository)
    }

    pub fn create(folder: &Path, branch: &str) -> Result<Self> {
        let created = fs::create_dir_all(folder);
        created.with_context(|| format!("cannot create {}", folder.display()))?;
        let repository = Self(folder.to_owned());
        repository.run(&["init", "--quiet", "--initial-branch", branch])?;
        Ok(repository)
    }

    pub fn run(&self, arguments: &[&str]) -> Result<String> {
        let printed = output(self.git().args(arguments))?;
        Ok(String::from_utf8(printed)?.trim_end().to_owned())
    }

    pub fn commit(&self, name: &str) -> Option<String> {
        let commit = format!("{name}^{{commit}}");
        let arguments = ["rev-parse", "--verify", "--end-of-options", &commit];
        self.run(&arguments).ok()
    }

    pub fn file(&self, commit: &str, path: &str) -> Option<Vec<u8>> {
        let object = format!("{commit}:{path}");
        output(self.git().args(["cat-file", "blob", &object])).ok()
    }

    pub fn log(&self, range: &str) -> Result<String> {
        self.run(&["log", "--reverse", "--format=%h %s", range, "--"])
    }

    /// The files that git tracks, and that are still there.
    pub fn tracked_paths(&self) -> Result<Vec<String>> {
        let mut names = self.list(&["ls-files", "-z"])?;
        names.retain(|name| self.0.join(name).is_file());
        Ok(names)
    }

    /// The crates' tracked files as they are now, with the workspace's manifest and licences. What
    /// git does not track may be anything of the user's, such as a secret or a model.
    pub fn crate_files(&self) -> Result<Tree> {
        let names = self.tracked_paths()?;
        let is_crate = |folder: &str| names.contains(&format!("{folder}/{MANIFEST}"));
        let is_wanted = |name: &str| match name.split_once('/') {
            Some(_) => name
                .match_indices('/')
                .any(|(end, _)| is_crate(&name[..end])),
            None => name == MANIFEST || name.starts_with("LICENSE"),
        };
        let untracked = self.list(&["ls-files", "-zo", "--exclude-standard"])?;
        for name in untracked.iter().filter(|name| is_wanted(name)) {
            eprintln!("Leaving out {name}, which git does not track");
        }
        let mut files = Tree::default();
        for name in names.iter().filter(|name| is_wanted(name)) {
            let bytes = fs::read(self.0.join(name));
            files.set(name, bytes.with_context(|| format!("cannot read {name}"))?);
        }
        Ok(files)
    }

    /// Makes the branch from all of the commits, or not at all.
    pub fn import(&self, branch: &str, mut parent: Option<&str>, commits: &[Commit]) -> Result<()> {
        let identity = self.identity()?;
        let mut stream = tempfile::tempfile()?;
        for Commit { message, files } in commits {
            writeln!(stream, "commit refs/heads/{branch}\ncommitter {identity}")?;
            writeln!(stream, "data {}\n{message}", message.len())?;
            if let Some(parent) = parent.take() {
                writeln!(stream, "from {parent}")?;
            }
            for (path, bytes) in files.files() {
                let is_script = bytes.starts_with(b"#!/");
                let mode = if is_script { "100755" } else { "100644" };
                writeln!(stream, "M {mode} inline {path}\ndata {}", bytes.len())?;
                stream.write_all(bytes)?;
                writeln!(stream)?;
            }
        }
        stream.rewind()?;
        output(self.git().args(["fast-import", "--quiet"]).stdin(stream))?;
        Ok(())
    }

    /// The user's, or the project's if they have set none.
    fn identity(&self) -> Result<String> {
        let now = UNIX_EPOCH.elapsed()?.as_secs();
        let user = self.run(&["-c", "user.useConfigOnly", "var", "GIT_COMMITTER_IDENT"]);
        Ok(user.unwrap_or(format!("Candle-on-ROCm <> {now} +0000")))
    }

    fn list(&self, arguments: &[&str]) -> Result<Vec<String>> {
        let names = self.run(arguments)?;
        Ok(names.split_terminator('\0').map(str::to_owned).collect())
    }

    fn git(&self) -> Command {
        let mut git = Command::new("git");
        // In a hook, these would point at another repository.
        for variable in ["GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"] {
            git.env_remove(variable);
        }
        git.arg("-C").arg(&self.0);
        git
    }
}

pub fn check_branch_name(name: &str) -> Result<()> {
    let checked = output(Command::new("git").args(["check-ref-format", "--branch", name]))?;
    // Git expands such names as `@{-1}`.
    ensure!(
        checked.trim_ascii_end() == name.as_bytes(),
        "{name} is not a valid branch name"
    );
    Ok(())
}

fn output(git: &mut Command) -> Result<Vec<u8>> {
    let output = git.output().context("cannot start git")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "git: {}", complaint.trim_end());
    Ok(output.stdout)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_tracked_files_of_crates_are_read() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let repository = Repository::create(folder.path(), "main")?;
        let write = |names: &[&str]| {
            let mut files = Tree::default();
            names.iter().for_each(|name| files.set(name, ""));
            files.write(folder.path())
        };
        let wanted = [
            "Cargo.toml",
            "LICENSE-MIT",
            "core/Cargo.toml",
            "core/src/lib.rs",
        ];
        write(&wanted)?;
        write(&["added.gguf", "models/added.gguf"])?;
        repository.run(&["add", "--all"])?;
        write(&["core/.env", "model.gguf", "LICENSE-mine"])?;
        assert_eq!(Vec::from_iter(repository.crate_files()?.paths()), wanted);
        Ok(())
    }
}
