//! Our fixes of Candle's own code, as a commit each. docs/upstream.md describes `fixes.toml`.

use super::cargo_toml::{strings, Manifest};
use super::crate_root::{self, CRATE_ROOT};
use super::without_backend::strip;
use anyhow::{bail, ensure, Context, Result};
use candle_overlay::{patch, Tree};
use toml_edit::Item;

const LIST: &str = "patches/fixes.toml";

pub struct Fix {
    pub subject: String,
    /// As they are after it.
    pub files: Tree,
}

/// A hunk of a patch, or a whole file of ours.
struct Change {
    path: String,
    text: String,
    is_new: bool,
}

/// `changed` are the files in which the ordinary crate differs from `published`.
pub fn split(ours: &Tree, published: &Tree, changed: &Tree) -> Result<Vec<Fix>> {
    let list = Manifest::parse(ours.text(LIST).unwrap_or_default())?;
    let tables = list.get(&["fix"]).and_then(Item::as_array_of_tables);
    let tables = Vec::from_iter(tables.into_iter().flatten());
    let backend = list.get(&["backend"]).and_then(Item::as_value);
    let claims = tables
        .iter()
        .map(|fix| fix.get("changes").and_then(Item::as_value));
    let claims = Vec::from_iter(claims.chain([backend]).map(strings));

    let mut shares = Vec::from_iter(claims.iter().map(|_| Vec::new()));
    let changes = changes(published, changed)?;
    for change in &changes {
        match owner(&claims, change) {
            Some(owner) => shares[owner].push(change),
            None if change.is_new => {}
            None => bail!(
                "{LIST} names no fix for this in {}:\n{}",
                change.path,
                change.text
            ),
        }
    }
    let (mut fixes, mut applied) = (Vec::new(), Vec::new());
    for (table, share) in tables.iter().zip(shares) {
        let subject = table.get("subject").and_then(Item::as_str);
        let subject = subject.with_context(|| format!("a fix in {LIST} has no subject"))?;
        ensure!(
            !share.is_empty(),
            "{LIST}: nothing is left of \"{subject}\""
        );
        applied.extend(&share);
        let mut files = Tree::default();
        for Change { path, text, is_new } in share {
            if *is_new {
                files.set(path, text.as_str());
                files.set(CRATE_ROOT, root(published, changed, &applied)?);
            } else if files.get(path).is_none() {
                let is_applied =
                    |one: &&Change| applied.iter().any(|&done| std::ptr::eq(done, *one));
                let hunks = changes
                    .iter()
                    .filter(|one| one.path == *path)
                    .filter(is_applied);
                let text = String::from_iter(hunks.map(|hunk| &*hunk.text));
                files.set(path, patch::apply_one(published.text(path)?, &text)?);
            }
        }
        let subject = subject.to_owned();
        fixes.push(Fix { subject, files });
    }
    Ok(fixes)
}

/// All but those of the backend.
fn changes(published: &Tree, changed: &Tree) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for path in changed
        .paths()
        .filter(|path| path.ends_with(".rs") && path.contains('/'))
    {
        let old = published.text(path).ok();
        let new = strip(changed.text(path)?, old.unwrap_or_default());
        let mut add = |text, is_new| {
            changes.push(Change {
                path: path.into(),
                text,
                is_new,
            })
        };
        match old {
            _ if path == CRATE_ROOT => {}
            None => add(new, true),
            Some(old) => {
                let patch = patch::diff_one(path, old, &new);
                let hunks = patch.split("\n@@").skip(1).filter(|hunk| is_fix(hunk));
                hunks.for_each(|hunk| add(format!("@@{}\n", hunk.trim_end_matches('\n')), false));
            }
        }
    }
    Ok(changes)
}

/// A hook that is not behind the feature still names the backend, and one that is may leave a
/// blank line.
fn is_fix(hunk: &str) -> bool {
    let is_blank = hunk.lines().skip(1).all(|line| line.len() <= 1);
    !is_blank && !hunk.to_lowercase().contains("rocm")
}

/// A claim is `PATH` or `PATH: TEXT`, where the path may be a folder's. One with a text, which the
/// hunk must hold, beats one without. Otherwise the first wins.
fn owner(claims: &[Vec<String>], change: &Change) -> Option<usize> {
    let find = |has_text: bool| {
        let fits = |claim: &String| {
            let (path, text) = claim.split_once(": ").unwrap_or((claim, ""));
            let is_within = std::path::Path::new(&change.path).starts_with(path);
            is_within && text.is_empty() != has_text && change.text.contains(text)
        };
        claims.iter().position(|claims| claims.iter().any(fits))
    };
    find(true)
        .filter(|_| !change.is_new)
        .or_else(|| find(false))
}

/// Upstream's `lib.rs`, with the modules that the fixes so far have added.
fn root(published: &Tree, changed: &Tree, applied: &[&Change]) -> Result<String> {
    let mut text = published.text(CRATE_ROOT)?.to_owned();
    for item in crate_root::items(changed.text(CRATE_ROOT)?) {
        let module = item
            .trim_end()
            .rsplit_once("mod ")
            .and_then(|(_, name)| name.strip_suffix(';'));
        let is_its = |change: &&Change| {
            let file = change.path.strip_prefix("src/").unwrap_or_default();
            change.is_new && module.is_some() && file.split(['/', '.']).next() == module
        };
        if applied.iter().any(is_its) {
            text += item;
        }
    }
    Ok(text)
}
