//! Turns an overlay crate into an ordinary one.

use super::base::ORIGINAL_MANIFEST;
use super::build_script;
use super::cargo_toml::{Manifest, MANIFEST};
use super::crate_root::{self, CRATE_ROOT};
use super::macros::Renamed;
use super::manifest::{self, Merge, OVERLAY};
use anyhow::{ensure, Context, Result};
use candle_overlay::{patch, Tree};
use toml_edit::value;

/// A crate of the checkout.
pub struct Crate {
    pub folder: String,
    pub manifest: Manifest,
    pub files: Tree,
}

/// The files in which the ordinary crate differs from upstream's. May edit Candle's `workspace`.
pub fn changes(ours: &Crate, published: &Tree, workspace: &mut Manifest) -> Result<Tree> {
    let mut files = patch::apply(published, &subfolder(&ours.files, "patches"))?;
    // A patched manifest describes the whole crate, and ours then only its library.
    let mut manifest = match files.get(MANIFEST) == published.get(MANIFEST) {
        true => ours.manifest.clone(),
        false => Manifest::parse(files.text(MANIFEST)?)?,
    };
    let renamed = Renamed::find(published, &files);
    for path in differences(&files, published).paths() {
        let restored = renamed.restore(published.text(path)?, files.text(path)?);
        files.set(path, restored.with_context(|| format!("in {path}"))?);
    }
    let (upstream_root, our_root) = (files.text(CRATE_ROOT)?, ours.files.text(CRATE_ROOT)?);
    let root = crate_root::join(upstream_root, our_root, &renamed)?;
    files.set(CRATE_ROOT, root);

    let helpers = drop_overlay_dependencies(&mut manifest, &ours.files)?;
    for (path, bytes) in ours.files.files() {
        if is_source(path, &helpers) {
            ensure!(files.get(path).is_none(), "upstream has a {path} too");
            files.set(path, bytes);
        }
    }

    let mut original = Manifest::parse(published.text(ORIGINAL_MANIFEST)?)?;
    match build_script::add(&mut files, ours.files.text(build_script::UPSTREAM)?)? {
        Some(build_script::UPSTREAM) => {}
        Some(script) => *original.entry(&["package", "build"]) = value(script),
        None => drop(manifest.0.remove("build-dependencies")),
    }
    let merge = Merge {
        ours: &manifest,
        published: &Manifest::parse(published.text(MANIFEST)?)?,
        original: &mut original,
        workspace,
    };
    merge.apply()?;
    files.set(MANIFEST, original.0.to_string());
    Ok(differences(&files, published))
}

/// A helper crate inside ours that wraps upstream's build script gives way to what that script
/// needs. Returns the helpers' folders.
fn drop_overlay_dependencies(manifest: &mut Manifest, files: &Tree) -> Result<Vec<String>> {
    let mut helpers = Vec::new();
    for dependency in manifest.dependencies() {
        if dependency.package() == OVERLAY {
            manifest::replace(manifest, &dependency, &[])?;
        }
        let Some(folder) = dependency.text("path") else {
            continue;
        };
        let Ok(helper) = files.text(&format!("{folder}/{MANIFEST}")) else {
            continue;
        };
        let mut needs = Manifest::parse(helper)?.dependencies();
        if needs.iter().any(|need| need.package() == OVERLAY) {
            needs.retain(|need| need.is_in("dependencies"));
            manifest::replace(manifest, &dependency, &needs)?;
            helpers.push(folder.to_owned());
        }
    }
    Ok(helpers)
}

/// Whether a file of ours goes into the fork as it is.
fn is_source(path: &str, helpers: &[String]) -> bool {
    let merged = [MANIFEST, CRATE_ROOT, build_script::UPSTREAM];
    let overlay = ["patches", ".cargo", "tests/upstream.rs", "Cargo.lock"];
    let helpers = helpers.iter().map(String::as_str);
    let mut left_out = merged.into_iter().chain(overlay).chain(helpers);
    !left_out.any(|other| std::path::Path::new(path).starts_with(other))
}

fn differences(files: &Tree, published: &Tree) -> Tree {
    let mut changed = Tree::default();
    for (path, bytes) in files.files() {
        if published.get(path) != Some(bytes) {
            changed.set(path, bytes);
        }
    }
    changed
}

pub fn subfolder(tree: &Tree, folder: &str) -> Tree {
    let (prefix, mut inside) = (format!("{folder}/"), Tree::default());
    for (path, bytes) in tree.files() {
        if let Some(path) = path.strip_prefix(&prefix) {
            inside.set(path, bytes);
        }
    }
    inside
}
