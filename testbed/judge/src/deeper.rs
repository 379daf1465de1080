//! A decoder's case with its layers repeated, for what a layer costs.

use crate::Case;
use serde_json::{Map, Value};

/// The settings that count layers, by how their names end.
const COUNTS: [&str; 5] = [
    "num_hidden_layers",
    "num_layers",
    "n_layer",
    "n_layers",
    "block_count",
];
/// Those that have an item for each layer.
const LISTS: [&str; 3] = ["layer_types", "no_rope_layers", "head_count_kv"];

impl Case {
    /// `None` if its settings do not say.
    pub(crate) fn layers(&self) -> Option<usize> {
        let config = self.facts.config.as_object().into_iter().flatten();
        let settings = Vec::from_iter(config.chain(&self.facts.metadata));
        let count = |end: &&str| settings.iter().find(|(name, _)| name.ends_with(end));
        Some(COUNTS.iter().find_map(count)?.1.as_u64()? as usize)
    }

    /// With `times` as many layers, and no answers. `None` if weights outside the layers have a
    /// part for each.
    pub fn deeper(&self, times: usize) -> Option<Self> {
        let is_by_layer = |name: &String| name.contains("embed_tokens_per_layer");
        (!self.facts.seeded.keys().any(is_by_layer)).then_some(())?;
        let (layers, mut facts) = (self.layers()?, self.facts.clone());
        let settings = facts.config.as_object_mut().into_iter();
        (settings.chain([&mut facts.metadata])).for_each(|settings| repeat(settings, times));
        for (name, recipe) in &self.facts.seeded {
            let mut parts = Vec::from_iter(name.split('.').map(String::from));
            let Some(at) = parts.iter().position(|part| part.parse::<usize>().is_ok()) else {
                continue;
            };
            // A model may make its later layers like any of these, so each gets all their weights.
            let own: usize = parts[at].parse().ok()?;
            for layer in layers..layers * times {
                parts[at] = layer.to_string();
                if layer % layers == own || !facts.seeded.contains_key(&parts.join(".")) {
                    facts.seeded.insert(parts.join("."), recipe.clone());
                }
            }
        }
        Some(Self {
            name: self.name.clone(),
            facts,
            tensors: self.tensors.clone(),
        })
    }
}

fn repeat(settings: &mut Map<String, Value>, times: usize) {
    // From that layer on, all are alike.
    let first_alike = settings.get("max_window_layers").and_then(Value::as_u64);
    for (name, value) in settings {
        let is_among = |ends: &[&str]| ends.iter().any(|end| name.ends_with(end));
        match value {
            Value::Array(items) if is_among(&LISTS) => {
                let first = first_alike.filter(|&first| first < items.len() as u64);
                let first = first.unwrap_or(0) as usize;
                let more = items[first..]
                    .iter()
                    .cycle()
                    .take(items.len() * (times - 1));
                items.extend(Vec::from_iter(more.cloned()));
            }
            Value::Number(count) if is_among(&COUNTS) => {
                *count = (count.as_u64().unwrap_or_default() * times as u64).into()
            }
            _ => {}
        }
    }
}
