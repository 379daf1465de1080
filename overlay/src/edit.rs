//! Opens a patched upstream crate as ordinary files, and saves edits to those as patches.

use crate::{patch, Tree};
use anyhow::{ensure, Context, Result};
use std::fs;
use std::path::PathBuf;

/// Holds the digest of the files as they were last opened or saved.
const STAMP: &str = ".opened";
const LOCK: &str = "Cargo.lock";

/// One crate's patches, and the folder in which they are edited.
pub struct Workbench {
    pub published: Tree,
    pub patches: PathBuf,
    pub folder: PathBuf,
}

impl Workbench {
    /// Writes the patched crate to the folder. Refuses to overwrite unsaved edits unless `discard`.
    pub fn open(&self, discard: bool) -> Result<()> {
        let mut patched = self.patched()?;
        let present = Tree::read(&self.folder)?;
        ensure!(
            discard || !self.has_unsaved_edits()?,
            "{} has unsaved edits: save them, or open with --discard",
            self.folder.display()
        );
        for stray in present.paths().filter(|p| !patched.0.contains_key(*p)) {
            fs::remove_file(self.folder.join(stray))?;
        }
        // Cargo has added our crates to this one, and would need the registry to do so again.
        if !discard && present.get(LOCK).is_some() {
            patched.remove(LOCK);
        }
        patched.write(&self.folder)?;
        self.stamp(&patched)
    }

    /// Replaces the patches by the folder's differences from upstream. Returns their number.
    pub fn save(&self) -> Result<usize> {
        let folder = self.folder.display();
        ensure!(self.is_open(), "{folder} is not open");
        ensure!(
            self.is_stamped(&self.patched()?),
            "{} changed after {folder} was opened, and saving would undo that: copy your edits \
             aside, and open with --discard",
            self.patches.display()
        );
        let edited = editable(&Tree::read(&self.folder)?);
        let patches = patch::diff(&editable(&self.published), &edited)?;
        patch::store(&patches, &self.patches)?;
        self.stamp(&edited)?;
        Ok(patches.0.len())
    }

    pub fn has_unsaved_edits(&self) -> Result<bool> {
        let present = Tree::read(&self.folder)?;
        Ok(!present.0.is_empty() && !self.is_stamped(&present))
    }

    pub fn is_open(&self) -> bool {
        self.folder.join(STAMP).exists()
    }

    fn patched(&self) -> Result<Tree> {
        patch::apply(&self.published, &Tree::read(&self.patches)?)
    }

    fn is_stamped(&self, tree: &Tree) -> bool {
        fs::read_to_string(self.folder.join(STAMP)).is_ok_and(|s| s == editable(tree).digest())
    }

    fn stamp(&self, tree: &Tree) -> Result<()> {
        let path = self.folder.join(STAMP);
        fs::write(&path, editable(tree).digest())
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Building in the folder rewrites the lock file, which is no edit.
fn editable(tree: &Tree) -> Tree {
    let mut tree = tree.clone();
    tree.0.retain(|path, _| path != STAMP && path != LOCK);
    tree
}
