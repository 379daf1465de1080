//! Files that did not merge. The user resolves them in a folder, where the next run finds them.

use anyhow::{ensure, Context, Result};
use candle_overlay::Tree;
use std::fs;
use std::path::PathBuf;

const MARKERS: [&str; 4] = ["<<<<<<<", "|||||||", "=======", ">>>>>>>"];
/// Holds each conflict as it was written, to tell whether a resolution still answers it.
const UNRESOLVED: &str = ".unresolved";

pub struct Conflicts {
    folder: PathBuf,
    open: Vec<String>,
}

impl Conflicts {
    pub fn new(folder: PathBuf) -> Self {
        let open = Vec::new();
        Self { folder, open }
    }

    /// The user's version of the text that is `marked` with conflicts, once it has no marker left.
    pub fn resolution(&mut self, name: &str, marked: &str) -> Result<Option<String>> {
        let text = self.offer(name, marked)?;
        let lines_of = |markers: &[&str]| -> Vec<String> {
            let is_marker =
                |line: &str| line.split(' ').next().is_some_and(|w| markers.contains(&w));
            let found = (1..).zip(text.lines()).filter(|(_, line)| is_marker(line));
            found.map(|(number, _)| number.to_string()).collect()
        };
        let mut lines = lines_of(&MARKERS[..1]);
        if lines.is_empty() {
            lines = lines_of(&MARKERS);
        }
        if lines.is_empty() {
            return Ok(Some(text));
        }
        let conflict = format!("{name}: conflict at line {}", lines.join(", "));
        self.open.push(conflict);
        Ok(None)
    }

    /// Shows the hooks of a file that the release lacks, until the user empties that copy.
    pub fn file_is_gone(&mut self, name: &str, hooks: &str) -> Result<()> {
        if !self.offer(name, hooks)?.trim().is_empty() {
            let conflict = format!("{name}: not in this release; empty it to drop its hooks");
            self.open.push(conflict);
        }
        Ok(())
    }

    /// Writes the file on the first run. Returns what it holds now.
    fn offer(&self, name: &str, text: &str) -> Result<String> {
        let (path, record) = (self.folder.join(name), format!("{UNRESOLVED}/{name}"));
        if !path.exists() {
            let mut files = Tree::default();
            files.set(name, text);
            files.set(&record, text);
            files.write(&self.folder)?;
        }
        ensure!(
            fs::read_to_string(self.folder.join(record)).is_ok_and(|first| first == text),
            "the patch changed after {} was written: move that file aside, and run this again",
            path.display()
        );
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn ensure_resolved(&self) -> Result<()> {
        ensure!(
            self.open.is_empty(),
            "resolve these in {}, and run this again; the overlay is unchanged\n  {}",
            self.folder.display(),
            self.open.join("\n  ")
        );
        Ok(())
    }

    pub fn remove(self) -> Result<()> {
        if self.folder.exists() {
            fs::remove_dir_all(&self.folder)?;
        }
        Ok(())
    }
}
