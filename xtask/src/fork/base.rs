//! Candle's repository, as far as the published crates tell.

use super::cargo_toml::{without, workspace_section, Manifest, MANIFEST};
use anyhow::{ensure, Context, Result};
use candle_overlay::{Tree, CRATES};
use std::collections::{BTreeMap, BTreeSet};
use toml_edit::{value, InlineTable};

pub const ORIGINAL_MANIFEST: &str = "Cargo.toml.orig";
const ORIGIN: &str = ".cargo_vcs_info.json";

/// Each crate's files, by its name.
pub struct Published(pub BTreeMap<&'static str, Tree>);

impl Published {
    pub fn get() -> Result<Self> {
        let crates = CRATES.iter().map(|one| Ok((one.name, one.sources()?)));
        Ok(Self(crates.collect::<Result<_>>()?))
    }

    /// The commit of Candle that the crates were published from.
    pub fn commit(&self) -> Result<String> {
        let mut commits = BTreeSet::new();
        for (name, files) in &self.0 {
            let origin: serde_json::Value = serde_json::from_str(files.text(ORIGIN)?)?;
            let commit = origin["git"]["sha1"].as_str().map(str::to_owned);
            commits.insert(commit.with_context(|| format!("{name}/{ORIGIN} names no commit"))?);
        }
        ensure!(
            commits.len() == 1,
            "the crates were published from different commits: {commits:?}"
        );
        Ok(commits.into_iter().collect())
    }

    /// The crates side by side, less what `cargo publish` did to them.
    pub fn layout(&self) -> Result<Tree> {
        let mut all = Tree::default();
        for (name, files) in &self.0 {
            for (path, bytes) in files.files() {
                if ![ORIGIN, ORIGINAL_MANIFEST, "Cargo.lock"].contains(&path) {
                    all.set(&format!("{name}/{path}"), bytes);
                }
            }
            all.set(
                &format!("{name}/{MANIFEST}"),
                files.text(ORIGINAL_MANIFEST)?,
            );
        }
        Ok(all)
    }

    /// What an original manifest inherits from the workspace is spelled out in the published one.
    pub fn workspace_manifest(&self) -> Result<String> {
        let mut root = Manifest::parse("[workspace]\nmembers = []\nexclude = []\n")?;
        *root.entry(&["workspace", "resolver"]) = value("2");
        let mut members = Vec::new();
        for (&name, files) in &self.0 {
            let original = Manifest::parse(files.text(ORIGINAL_MANIFEST)?)?;
            let published = Manifest::parse(files.text(MANIFEST)?)?;
            let is_member = share_package_keys(&mut root, &original, &published);
            self.share_dependencies(&mut root, &original, &published)?;
            let list = if is_member { "members" } else { "exclude" };
            root.extend(&["workspace", list], &[name.to_owned()])?;
            members.extend(is_member.then_some(name));
        }
        if let Some(table) = root.entry(&workspace_section()).as_table_mut() {
            table.sort_values();
        }
        let mut text = root.0.to_string();
        text += "\n# Candle's other crates come from the registry, and must use these.\n";
        text += "[patch.crates-io]\n";
        for name in members {
            let spec = InlineTable::from_iter([("path", format!("./{name}"))]);
            text += &format!("{name} = {spec}\n");
        }
        Ok(text)
    }

    fn share_dependencies(
        &self,
        root: &mut Manifest,
        original: &Manifest,
        published: &Manifest,
    ) -> Result<()> {
        for local in original.dependencies() {
            if !local.is_inherited() {
                continue;
            }
            let shared = published.counterpart(&local);
            let mut shared = shared.with_context(|| format!("{} is unpublished", local.name))?;
            shared.section = workspace_section();
            shared.set("optional", None);
            // A crate that repeats one of the workspace's features hides it, but another may not.
            let known = root
                .shared(&local)
                .map_or(Vec::new(), |known| known.features());
            let more = without(without(shared.features(), &local.features()), &known);
            shared.set_features([known, more].concat());
            if self.0.contains_key(shared.package()) {
                shared.set("path", Some(&format!("./{}", shared.package()).into()));
            }
            root.put(&shared);
        }
        Ok(())
    }
}

/// Tells whether the crate inherits any.
fn share_package_keys(root: &mut Manifest, original: &Manifest, published: &Manifest) -> bool {
    let mut inherited = original.keys(&["package"]);
    inherited.retain(|key| original.get(&["package", key, "workspace"]).is_some());
    for key in &inherited {
        let spelled_out = published.get(&["package", key]).cloned();
        *root.entry(&["workspace", "package", key]) = spelled_out.unwrap_or_default();
    }
    !inherited.is_empty()
}
