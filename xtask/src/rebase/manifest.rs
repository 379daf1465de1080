//! Makes an overlay crate's manifest follow the changes to upstream's.

use crate::fork::cargo_toml::{without, Dependency, Manifest};
use anyhow::Result;
use candle_overlay::Upstream;

/// Returns the changes that it could not follow.
pub fn follow(ours: &mut Manifest, old: &Manifest, new: &Manifest) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    let version = ["package", "version"];
    *ours.entry(&version) = new.get(&version).cloned().unwrap_or_default();
    for wanted in new.dependencies() {
        match (old.counterpart(&wanted), ours.counterpart(&wanted)) {
            (Some(before), Some(mine)) => update(ours, mine, &before, &wanted),
            (None, None) if wanted.is_in("dependencies") => add(ours, wanted),
            // Upstream's build scripts and benchmarks need more than these manifests list.
            (before, None)
                if before
                    .as_ref()
                    .is_none_or(|b| !b.agrees(&wanted, "version")) =>
            {
                let (name, section) = (&wanted.name, wanted.section.join("."));
                let version = wanted.text("version").unwrap_or("*");
                notes.push(format!("upstream's [{section}] now has {name} {version}"));
            }
            _ => {}
        }
    }
    notes.extend(follow_features(ours, old, new)?);
    for gone in old.dependencies() {
        let mine = ours.counterpart(&gone);
        let Some(mine) = mine.filter(|_| new.counterpart(&gone).is_none()) else {
            continue;
        };
        if mine.flag("optional") == Some(true) && !is_turned_on(ours, &mine.name) {
            ours.remove(&mine.section, &mine.name);
        } else {
            notes.push(format!("upstream no longer needs {}; we may", mine.name));
        }
    }
    Ok(notes)
}

fn update(ours: &mut Manifest, mut mine: Dependency, old: &Dependency, new: &Dependency) {
    let before = mine.spec.to_string();
    for key in ["version", "optional", "default-features", "package"] {
        let goes_by_path = key == "version" && mine.text("path").is_some();
        if !old.agrees(new, key) && !goes_by_path {
            mine.set(key, new.spec.get(key));
        }
    }
    if old.features() != new.features() {
        let kept = without(mine.features(), &without(old.features(), &new.features()));
        let added = without(without(new.features(), &old.features()), &kept);
        mine.set_features([kept, added].concat());
    }
    if mine.spec.to_string() != before {
        ours.put(&mine);
    }
}

fn add(ours: &mut Manifest, mut dependency: Dependency) {
    if let Ok(sibling) = Upstream::named(dependency.package()) {
        dependency.set("version", None);
        dependency.set("path", Some(&format!("../{}", sibling.name).into()));
    }
    ours.put(&dependency);
}

fn follow_features(ours: &mut Manifest, old: &Manifest, new: &Manifest) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    let features = new.keys(&["features"]);
    for gone in without(old.keys(&["features"]), &features) {
        ours.remove(&["features"], &gone);
    }
    let mut known = features.clone();
    known.extend(ours.dependencies().into_iter().map(|one| one.name));
    for feature in &features {
        let keys = ["features", feature];
        let (before, after) = (old.feature(feature), new.feature(feature));
        let (added, unknown): (Vec<_>, Vec<_>) = (without(after.clone(), &before).into_iter())
            .partition(|entry| known.iter().any(|name| name == subject(entry)));
        ours.extend(&keys, &added)?;
        let dropped = without(before, &after);
        ours.retain(&keys, |entry| !dropped.iter().any(|other| other == entry));
        for entry in unknown {
            notes.push(format!("upstream's feature {feature} now has {entry}"));
        }
    }
    Ok(notes)
}

fn is_turned_on(manifest: &Manifest, dependency: &str) -> bool {
    let features = manifest.keys(&["features"]);
    let mut entries = features.iter().flat_map(|name| manifest.feature(name));
    entries.any(|entry| subject(&entry) == dependency)
}

/// The dependency or feature that an entry of a feature names.
fn subject(entry: &str) -> &str {
    let entry = entry.trim_start_matches("dep:");
    entry.split(['?', '/']).next().unwrap_or(entry)
}
