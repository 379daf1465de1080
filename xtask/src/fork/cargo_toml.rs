//! A manifest's dependencies and features, edited so that the rest keeps its layout.

use anyhow::{Context, Result};
use toml_edit::{value, Array, DocumentMut, InlineTable, Item, Table, Value};

pub const MANIFEST: &str = "Cargo.toml";
const KINDS: [&str; 3] = ["dependencies", "dev-dependencies", "build-dependencies"];

#[derive(Clone, Default)]
pub struct Manifest(pub DocumentMut);

#[derive(Clone)]
pub struct Dependency {
    /// The keys that lead to its table, such as `target`, `cfg(unix)`, `dependencies`.
    pub section: Vec<String>,
    pub name: String,
    pub spec: InlineTable,
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self(text.parse().context("cannot parse a Cargo.toml")?))
    }

    pub fn get(&self, keys: &[impl AsRef<str>]) -> Option<&Item> {
        let root = self.0.as_item();
        keys.iter().try_fold(root, |at, key| at.get(key.as_ref()))
    }

    /// Makes the tables that lead to the item, if need be.
    pub fn entry(&mut self, keys: &[impl AsRef<str>]) -> &mut Item {
        keys.iter().fold(self.0.as_item_mut(), |at, key| {
            if at.is_none() {
                let mut table = Table::new();
                table.set_implicit(true);
                *at = Item::Table(table);
            }
            &mut at[key.as_ref()]
        })
    }

    pub fn keys(&self, table: &[impl AsRef<str>]) -> Vec<String> {
        let table = self.get(table).and_then(Item::as_table_like);
        let entries = table.into_iter().flat_map(|table| table.iter());
        entries.map(|(key, _)| key.to_owned()).collect()
    }

    pub fn remove(&mut self, table: &[impl AsRef<str>], key: &str) {
        if let Some(table) = self.entry(table).as_table_like_mut() {
            table.remove(key);
        }
    }

    pub fn dependencies(&self) -> Vec<Dependency> {
        let mut scopes = vec![Vec::new()];
        scopes.extend((self.keys(&["target"]).into_iter()).map(|cfg| vec!["target".into(), cfg]));
        let mut all = Vec::new();
        for scope in scopes {
            for kind in KINDS {
                let section = [&scope[..], &[kind.to_owned()]].concat();
                let names = self.keys(&section);
                all.extend(names.iter().filter_map(|name| self.lookup(&section, name)));
            }
        }
        all
    }

    /// This manifest's entry of the same name, in the same section.
    pub fn counterpart(&self, other: &Dependency) -> Option<Dependency> {
        self.lookup(&other.section, &other.name)
    }

    /// The entry of `[workspace.dependencies]` of the same name.
    pub fn shared(&self, other: &Dependency) -> Option<Dependency> {
        self.lookup(&workspace_section(), &other.name)
    }

    fn lookup(&self, section: &[String], name: &str) -> Option<Dependency> {
        let item = self.get(section)?.get(name)?;
        let spec = match item.clone().into_value().ok()? {
            Value::InlineTable(table) => table,
            version => InlineTable::from_iter([("version", version)]),
        };
        Some(Dependency {
            section: section.to_vec(),
            name: name.to_owned(),
            spec,
        })
    }

    pub fn put(&mut self, dependency: &Dependency) {
        let mut spec = dependency.spec.clone();
        spec.set_dotted(false);
        spec.fmt();
        let keys = [&dependency.section[..], &[dependency.name.to_owned()]].concat();
        *self.entry(&keys) = match dependency.text("version") {
            Some(version) if spec.len() == 1 => value(version),
            _ => value(spec),
        };
    }

    pub fn feature(&self, name: &str) -> Vec<String> {
        strings(self.get(&["features", name]).and_then(Item::as_value))
    }

    /// Adds the missing entries to a list of strings, each on a line if the list is laid out so.
    pub fn extend(&mut self, keys: &[&str], entries: &[String]) -> Result<()> {
        let item = self.entry(keys).or_insert(value(Array::new()));
        let list = item.as_array_mut();
        let list = list.with_context(|| format!("{} is not a list", keys.join(".")))?;
        for entry in entries {
            if list.iter().any(|present| present.as_str() == Some(entry)) {
                continue;
            }
            let before_last = list.iter().last().and_then(|last| last.decor().prefix());
            match before_last.and_then(|text| text.as_str()?.rsplit_once('\n')) {
                Some((_, indent)) => {
                    list.push_formatted(Value::from(entry).decorated(format!("\n{indent}"), ""))
                }
                None => list.push(entry),
            }
        }
        Ok(())
    }

    pub fn retain(&mut self, keys: &[&str], keep: impl Fn(&str) -> bool) {
        if let Some(list) = self.entry(keys).as_array_mut() {
            let length = list.len();
            list.retain(|entry| entry.as_str().is_none_or(&keep));
            if list.len() < length {
                list.fmt();
            }
        }
    }
}

impl Dependency {
    pub fn text(&self, key: &str) -> Option<&str> {
        self.spec.get(key)?.as_str()
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.spec.get(key)?.as_bool()
    }

    pub fn package(&self) -> &str {
        self.text("package").unwrap_or(&self.name)
    }

    pub fn is_inherited(&self) -> bool {
        self.spec.contains_key("workspace")
    }

    pub fn is_in(&self, kind: &str) -> bool {
        self.section.last().is_some_and(|last| last == kind)
    }

    pub fn features(&self) -> Vec<String> {
        strings(self.spec.get("features"))
    }

    pub fn set_features(&mut self, features: Vec<String>) {
        let list = (!features.is_empty()).then(|| Value::from_iter(features));
        self.set("features", list.as_ref());
    }

    pub fn set(&mut self, key: &str, new: Option<&Value>) {
        match new {
            Some(new) => self.spec.insert(key, new.clone()),
            None => self.spec.remove(key),
        };
    }

    /// Whether the two have the same string, or the same flag, or neither, at `key`.
    pub fn agrees(&self, other: &Self, key: &str) -> bool {
        self.text(key) == other.text(key) && self.flag(key) == other.flag(key)
    }
}

pub fn workspace_section() -> Vec<String> {
    vec!["workspace".into(), "dependencies".into()]
}

pub fn strings(list: Option<&Value>) -> Vec<String> {
    let entries = list.and_then(Value::as_array).into_iter().flatten();
    let texts = entries.filter_map(Value::as_str);
    texts.map(str::to_owned).collect()
}

pub fn without(mut list: Vec<String>, unwanted: &[String]) -> Vec<String> {
    list.retain(|entry| !unwanted.contains(entry));
    list
}
