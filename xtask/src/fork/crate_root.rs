//! Joins our `lib.rs` and upstream's, which it includes, into one file.

use super::macros::Renamed;
use anyhow::{Context, Result};

pub const CRATE_ROOT: &str = "src/lib.rs";

pub fn join(upstream: &str, ours: &str, renamed: &Renamed) -> Result<String> {
    let (our_header, our_body) = split_header(ours);
    let mut ours = items(our_body);
    let is_include = |item: &&str| item.contains("/upstream/src/lib.rs");
    let include = ours.iter().position(is_include);
    let include = ours.remove(include.context("src/lib.rs does not include upstream's")?);
    ours.retain(|item| !item.lines().any(|line| renamed.concern(line)));

    let (header, body) = split_header(upstream);
    let mut joined = header.to_owned();
    let is_setting = |line: &&str| line.starts_with("#![") && !line.starts_with("#![doc");
    joined.extend(our_header.split_inclusive('\n').filter(is_setting));
    match condition(include) {
        None => joined += body,
        Some(gate) if ours.iter().all(|item| is_within(item, gate)) => {
            joined += &format!("#![cfg({gate})]\n\n{body}");
        }
        Some(gate) => {
            for item in items(body) {
                let (comments, code) = split_lines(item, |line| line.starts_with("//"));
                joined += &format!("{comments}#[cfg({gate})]\n{code}");
            }
        }
    }
    if !ours.is_empty() {
        joined += &format!("\n{}", ours.concat().trim_start());
    }
    Ok(joined)
}

fn condition(item: &str) -> Option<&str> {
    let condition = |line| str::strip_prefix(line, "#[cfg(")?.strip_suffix(")]");
    item.lines().find_map(condition)
}

/// Whether the item is compiled only when `gate` holds.
fn is_within(item: &str, gate: &str) -> bool {
    let list = gate.strip_prefix("any(").and_then(|s| s.strip_suffix(')'));
    let mut alternatives = list.unwrap_or(gate).split(", ");
    alternatives.any(|alternative| condition(item) == Some(alternative))
}

fn split_header(text: &str) -> (&str, &str) {
    split_lines(text, |l| l.starts_with("//!") || l.starts_with("#!["))
}

/// Splits before the first line that is neither blank nor `leading`.
fn split_lines(text: &str, leading: impl Fn(&str) -> bool) -> (&str, &str) {
    let lines = text.split_inclusive('\n');
    let lines = lines.take_while(|line| line.trim().is_empty() || leading(line));
    text.split_at(lines.map(str::len).sum())
}

/// The top-level items of code that rustfmt has laid out, each with the lines that precede it.
pub fn items(code: &str) -> Vec<&str> {
    let (mut items, mut start, mut end) = (Vec::new(), 0, 0);
    for line in code.split_inclusive('\n') {
        end += line.len();
        let next = code[end..].trim_start_matches('\n');
        let closes = line.trim_end().ends_with([';', '}']) && !line.starts_with("//");
        if closes && !next.starts_with([' ', '}', ']', ')']) {
            items.push(&code[start..end]);
            start = end;
        }
    }
    items
}
