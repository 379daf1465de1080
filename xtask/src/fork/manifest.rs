//! Carries our manifests' additions over to Candle's original manifests.

use super::cargo_toml::{strings, without, Dependency, Manifest};
use anyhow::{Context, Result};
use toml_edit::{ArrayOfTables, Item, Table};

pub const OVERLAY: &str = "candle-overlay";

/// Spells out what a manifest inherits from the checkout's workspace, which the fork does not have.
pub fn detach(manifest: &mut Manifest, workspace: &Manifest) -> Result<()> {
    let inherited = |keys: &[&str]| {
        let item = workspace.get(&[&["workspace"], keys].concat()).cloned();
        item.with_context(|| format!("the workspace has no {}", keys.join(".")))
    };
    for key in manifest.keys(&["package"]) {
        if manifest.get(&["package", &key, "workspace"]).is_some() {
            let item = inherited(&["package", &key])?;
            manifest.remove(&["package"], &key);
            *manifest.entry(&["package", &key]) = item;
        }
    }
    if manifest.get(&["lints", "workspace"]).is_some() {
        *manifest.entry(&["lints"]) = inherited(&["lints"])?;
    }
    for mut local in manifest.dependencies() {
        if let Some(shared) = workspace.shared(&local).filter(|_| local.is_inherited()) {
            let features = [shared.features(), local.features()].concat();
            local.set("workspace", None);
            local.spec.extend(shared.spec.clone());
            local.set_features(features);
            if let Some(path) = shared.text("path") {
                local.set("path", Some(&format!("../{path}").into()));
            }
            manifest.put(&local);
        }
    }
    Ok(())
}

/// Takes a dependency out, and lets `successors` stand in for it, in the features too.
pub fn replace(manifest: &mut Manifest, old: &Dependency, successors: &[Dependency]) -> Result<()> {
    manifest.remove(&old.section, &old.name);
    for successor in successors {
        let mut successor = successor.clone();
        successor.section = old.section.clone();
        successor.set("optional", old.spec.get("optional"));
        manifest.put(&successor);
    }
    let switch = |dependency: &Dependency| format!("dep:{}", dependency.name);
    let switches: Vec<String> = successors.iter().map(switch).collect();
    for feature in manifest.keys(&["features"]) {
        if manifest.feature(&feature).contains(&switch(old)) {
            manifest.retain(&["features", &feature], |entry| entry != switch(old));
            manifest.extend(&["features", &feature], &switches)?;
        }
    }
    Ok(())
}

/// The published manifest says in full what the original one inherits, so ours is compared with
/// the first, and the differences go into the second.
pub struct Merge<'a> {
    pub ours: &'a Manifest,
    pub published: &'a Manifest,
    pub original: &'a mut Manifest,
    pub workspace: &'a mut Manifest,
}

impl Merge<'_> {
    pub fn apply(mut self) -> Result<()> {
        for ours in self.ours.dependencies() {
            let published = self.published.counterpart(&ours);
            match published.zip(self.original.counterpart(&ours)) {
                Some((published, original)) => self.dependency(&ours, &published, original)?,
                None => self.original.put(&ours),
            }
        }
        for feature in self.ours.keys(&["features"]) {
            let entries = self.ours.feature(&feature);
            self.original.extend(&["features", &feature], &entries)?;
        }
        for kind in ["bin", "example", "test", "bench"] {
            self.targets(kind)?;
        }
        Ok(())
    }

    fn dependency(
        &mut self,
        ours: &Dependency,
        published: &Dependency,
        mut original: Dependency,
    ) -> Result<()> {
        let is_sibling = ours.text("path").is_some();
        if !is_sibling && !ours.agrees(published, "version") {
            self.original.put(ours);
            return Ok(());
        }
        let before = original.spec.to_string();
        if !ours.agrees(published, "optional") {
            original.set("optional", ours.spec.get("optional"));
        }
        let added = without(ours.features(), &published.features());
        let dropped = match is_sibling {
            // Such as `cuda`, which one of our features now turns on.
            true => without(published.features(), &ours.features()),
            false => Vec::new(),
        };
        if !added.is_empty() || !dropped.is_empty() {
            original.set_features([without(original.features(), &dropped), added].concat());
        }
        if is_sibling && !ours.agrees(published, "default-features") {
            let setting = ours.spec.get("default-features");
            if original.is_inherited() {
                // Cargo ignores a member's wish to turn these off.
                let missing = || format!("the workspace has no dependency {}", ours.name);
                let mut shared = self.workspace.shared(ours).with_context(missing)?;
                shared.set("default-features", setting);
                self.workspace.put(&shared);
            } else {
                original.set("default-features", setting);
            }
        }
        if original.spec.to_string() != before {
            self.original.put(&original);
        }
        Ok(())
    }

    fn targets(&mut self, kind: &str) -> Result<()> {
        let tables = |manifest: &Manifest| {
            let tables = manifest.get(&[kind]).and_then(Item::as_array_of_tables);
            tables.cloned().unwrap_or_default()
        };
        let published = tables(self.published);
        for mut target in tables(self.ours) {
            let name = target.get("name").and_then(Item::as_str);
            if let Some(before) = published.iter().find(|one| one["name"].as_str() == name) {
                self.required_features(kind, &target, before);
                continue;
            }
            // A table keeps the place that it had in its own file, unless given another.
            target.set_position(usize::MAX);
            let all = (self.original.entry(&[kind])).or_insert(ArrayOfTables::new().into());
            let all = all.as_array_of_tables_mut();
            all.with_context(|| format!("`{kind}` is not a list of tables"))?
                .push(target);
        }
        Ok(())
    }

    /// Carries over a change to what one of upstream's own targets needs.
    fn required_features(&mut self, kind: &str, ours: &Table, published: &Table) {
        const KEY: &str = "required-features";
        let needs = |target: &Table| strings(target.get(KEY).and_then(Item::as_value));
        let Some(needed) = ours.get(KEY).filter(|_| needs(ours) != needs(published)) else {
            return;
        };
        let originals = self.original.entry(&[kind]).as_array_of_tables_mut();
        for original in originals.into_iter().flat_map(|all| all.iter_mut()) {
            if original["name"].as_str() == ours["name"].as_str() {
                original[KEY] = needed.clone();
            }
        }
    }
}
