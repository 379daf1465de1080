//! Undoes the renaming of exported macros, which only an included crate needs.

use anyhow::{ensure, Result};
use candle_overlay::Tree;
use diffy::{DiffOptions, Line};

/// The names of upstream's macros that the patches export as `__NAME`.
pub struct Renamed(Vec<String>);

impl Renamed {
    pub fn find(published: &Tree, patched: &Tree) -> Self {
        let mut names = Vec::new();
        for path in patched.paths() {
            let (Ok(old), Ok(new)) = (published.text(path), patched.text(path)) else {
                continue;
            };
            let defined = |line| str::strip_prefix(line, "macro_rules! __")?.strip_suffix(" {");
            let hidden = new.lines().filter_map(defined);
            let renamed = hidden.filter(|name| old.contains(&format!("macro_rules! {name} {{")));
            names.extend(renamed.map(str::to_owned));
        }
        Self(names)
    }

    /// Whether the line defines one of the macros or re-exports it.
    pub fn concern(&self, line: &str) -> bool {
        let line = line.trim_end();
        let last_word = line.rsplit([' ', ':']).next().unwrap_or_default();
        self.0.iter().any(|name| {
            line == format!("macro_rules! __{name} {{")
                || line.starts_with("pub use ") && last_word == format!("{name};")
        })
    }

    /// `patched`, less the changes to `published` that serve only the renaming.
    pub fn restore(&self, published: &str, patched: &str) -> Result<String> {
        let mut whole_file = DiffOptions::new();
        whole_file.set_context_len(published.len());
        let patch = whole_file.create_patch(published, patched);
        let Some(hunk) = patch.hunks().first() else {
            return Ok(patched.to_owned());
        };
        let is_context = |line: &Line<str>| matches!(line, Line::Context(_));
        let runs = hunk.lines().chunk_by(|a, b| is_context(a) == is_context(b));
        let (mut runs, mut restored) = (runs.peekable(), String::new());
        while let Some(run) = runs.next() {
            let undo = self.only_renames(run, runs.peek().map(|next| next[0]));
            for line in run {
                match (line, undo) {
                    (Line::Context(text), _)
                    | (Line::Delete(text), true)
                    | (Line::Insert(text), false) => restored += text,
                    _ => {}
                }
            }
        }
        let is_left = |line: &str| self.concern(line) && !published.contains(line);
        ensure!(
            !restored.lines().any(is_left),
            "a hook adjoins the renaming of a macro: put a line of upstream's between them"
        );
        Ok(restored)
    }

    fn only_renames(&self, run: &[Line<str>], next: Option<Line<str>>) -> bool {
        let inserted = run.iter().filter_map(|line| match line {
            Line::Insert(text) => Some(*text),
            _ => None,
        });
        let code: Vec<&str> = inserted.filter(|l| !l.starts_with("#[doc(")).collect();
        match code.is_empty() {
            true => next == Some(Line::Context("#[macro_export]\n")),
            false => code.iter().all(|line| self.concern(line)),
        }
    }
}
