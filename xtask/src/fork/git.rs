//! Reading and writing git repositories.

use anyhow::{ensure, Context, Result};
use candle_overlay::Tree;
use std::fs;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;

pub struct Commit {
    pub message: String,
    /// Those that it adds or changes.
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

    pub fn paths(&self, commit: &str) -> Result<Vec<String>> {
        self.list(&["ls-tree", "-rz", "--full-tree", "--name-only", commit])
    }

    pub fn log(&self, range: &str) -> Result<String> {
        self.run(&["log", "--reverse", "--format=%h %s", range, "--"])
    }

    /// The working tree as it is now, less what git ignores.
    pub fn working_files(&self) -> Result<Tree> {
        let mut files = Tree::default();
        for name in self.list(&["ls-files", "-zco", "--exclude-standard"])? {
            let path = self.0.join(&name);
            // A deleted file stays listed until that is staged.
            if path.is_file() {
                let bytes = fs::read(path).with_context(|| format!("cannot read {name}"))?;
                files.set(&name, bytes);
            }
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
