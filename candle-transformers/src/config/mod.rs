//! Reads `config.json` as any version of Transformers writes it.
//!
//! A model's config derives `Deserialize` with `#[serde(remote = "Self")]`, which leaves the trait
//! to `reads_transformers!`. That first puts the settings in the form that the config's fields
//! have, and refuses those that would change the answer and that no field can carry.

mod decoders;
mod others;

use crate::rope::MAX_POSITIONS;
use candle_nn::VarBuilder;
use serde_json::{json, Map, Value};

pub(crate) type Checked = Result<(), String>;

/// Sizes that models divide by, or that must not be empty.
const POSITIVE: [&str; 12] = [
    "block_multiple_of",
    "d_model",
    "decoder_sparse_step",
    "head_dim",
    "hidden_size",
    "multi_query_group_num",
    "n_head",
    "num_attention_heads",
    "num_heads",
    "num_key_value_heads",
    "pad_vocab_size_multiple",
    "sliding_window_pattern",
];
/// Models reserve room for their layers before they look for the first.
const MAX_LAYERS: u64 = 1 << 12;

pub(crate) struct Settings(pub Map<String, Value>);

impl Settings {
    /// A null counts as absent.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    pub fn size(&self, key: &str) -> Option<u64> {
        self.get(key)?.as_u64()
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key) == Some(&Value::Bool(true))
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key.to_owned(), value.into());
    }

    pub fn fill(&mut self, key: &str, default: impl Into<Value>) {
        if self.get(key).is_none() {
            self.set(key, default);
        }
    }

    /// Fills `key` from another name of the same setting.
    pub fn fill_from(&mut self, key: &str, other: &str) {
        if let Some(value) = self.get(other).cloned() {
            self.fill(key, value);
        }
    }

    /// Refuses any value but one.
    pub fn only(&self, key: &str, supported: impl Into<Value>) -> Checked {
        self.one_of(key, &[supported.into()])
    }

    pub fn one_of(&self, key: &str, supported: &[Value]) -> Checked {
        let is_same = |a: &Value, b: &Value| match (a.as_f64(), b.as_f64()) {
            (Some(a), Some(b)) => (a - b).abs() <= 1e-6 * b.abs(),
            _ => a == b,
        };
        match self.get(key) {
            Some(value) if !supported.iter().any(|other| is_same(value, other)) => Err(format!(
                "{key} is {value}, and this model supports only {}",
                json!(supported)
            )),
            _ => Ok(()),
        }
    }

    /// Refuses each of these switches if it is on.
    pub fn off(&self, keys: &[&str]) -> Checked {
        keys.iter().try_for_each(|key| self.only(key, false))
    }

    pub fn check_sizes(&self) -> Checked {
        if let Some(key) = POSITIVE.iter().find(|key| self.size(key) == Some(0)) {
            return Err(format!("{key} must be positive"));
        }
        for key in ["num_hidden_layers", "num_layers", "n_layer"] {
            if self.size(key) > Some(MAX_LAYERS) {
                return Err(format!("{key} is past the limit of {MAX_LAYERS}"));
            }
        }
        for key in ["max_position_embeddings", "n_positions", "seq_length"] {
            if self.size(key) > Some(MAX_POSITIONS as u64) {
                return Err(format!("{key} is past the limit of {MAX_POSITIONS}"));
            }
        }
        match (
            self.size("num_attention_heads"),
            self.size("num_key_value_heads"),
        ) {
            (Some(heads), Some(groups)) if heads % groups != 0 => Err(format!(
                "num_key_value_heads is {groups}, which does not divide the {heads} heads"
            )),
            _ => Ok(()),
        }
    }

    /// For a model that works its head size out, and reads no `head_dim`.
    pub fn derived_head_dim(&self) -> Checked {
        match (self.size("hidden_size"), self.size("num_attention_heads")) {
            (Some(width), Some(heads)) => self.only("head_dim", width / heads),
            _ => Ok(()),
        }
    }

    /// For a model with no sliding window. One that spans the whole context changes nothing.
    pub fn no_window(&self) -> Checked {
        let is_off = self.get("use_sliding_window") == Some(&Value::Bool(false));
        match self.size("sliding_window") {
            Some(size) if !is_off && Some(size) < self.size("max_position_embeddings") => Err(
                format!("sliding_window is {size}, and this model has no window"),
            ),
            _ => Ok(()),
        }
    }

    /// Refuses `layer_types` unless it agrees with where the model puts its windows.
    pub fn sliding_layers(&self, slides: impl Fn(u64) -> bool) -> Checked {
        let kind = |layer| {
            if slides(layer) {
                "sliding_attention"
            } else {
                "full_attention"
            }
        };
        let layers = 0..self.size("num_hidden_layers").unwrap_or(0);
        self.only("layer_types", layers.map(kind).collect::<Vec<_>>())
    }

    /// Transformers 5 gathers `rope_theta`, `partial_rotary_factor` and `rope_scaling` in
    /// `rope_parameters`. This takes them out again, and leaves `rope_scaling` null unless it is one
    /// of `kinds`.
    pub fn rope(&mut self, kinds: &[&str]) -> Checked {
        let key = match self.get("rope_scaling") {
            Some(_) => "rope_scaling",
            None => "rope_parameters",
        };
        let Some(Value::Object(mut scaling)) = self.get(key).cloned() else {
            return self.one_of(key, &[Value::Null]);
        };
        for name in ["rope_theta", "partial_rotary_factor"] {
            let newer = self.get("rope_parameters").and_then(|all| all.get(name));
            if let Some(value) = scaling.remove(name).or(newer.cloned()) {
                self.set(name, value);
            }
        }
        let kind = scaling.get("rope_type").or(scaling.get("type")).cloned();
        match kind.as_ref().and_then(Value::as_str) {
            None if scaling.values().any(Value::is_object) => {
                return Err(format!(
                    "{key} differs by layer, and this model has one kind"
                ));
            }
            None | Some("default") => self.set("rope_scaling", Value::Null),
            Some(kind) if kinds.contains(&kind) => {
                scaling.extend(["rope_type", "type"].map(|name| (name.into(), kind.into())));
                self.set("rope_scaling", scaling);
            }
            Some(kind) => {
                return Err(format!(
                    "rope_scaling of the type {kind:?}, in {key}, is not supported by this model"
                ));
            }
        }
        Ok(())
    }

    /// For a model with a base for each type of layer, and no scaling. `bases` names the fields for
    /// full and for sliding attention.
    pub fn rope_by_layer(&mut self, bases: [&str; 2]) -> Checked {
        let all = self.0.remove("rope_parameters").unwrap_or_default();
        for (layer_type, base) in ["full_attention", "sliding_attention"].iter().zip(bases) {
            let mut layer = Settings(Map::new());
            layer.set("rope_parameters", all[layer_type].clone());
            layer.rope(&[])?;
            if let Some(theta) = layer.get("rope_theta") {
                self.set(base, theta.clone());
            }
        }
        self.rope(&[])
    }

    /// Edits the settings under `key`, if there are any.
    pub fn within(&mut self, key: &str, edit: impl FnOnce(&mut Settings) -> Checked) -> Checked {
        let Some(Value::Object(inner)) = self.0.get_mut(key) else {
            return Ok(());
        };
        let mut settings = Settings(std::mem::take(inner));
        let outcome = edit(&mut settings).map_err(|error| format!("in {key}: {error}"));
        *inner = settings.0;
        outcome
    }
}

/// Transformers 5 saves an image encoder with one level fewer in its tensors' names.
pub(crate) fn vision_tower<'a>(vb: &VarBuilder<'a>) -> VarBuilder<'a> {
    let tower = vb.pp("vision_tower");
    match tower.contains_tensor("embeddings.patch_embedding.weight") {
        true => tower,
        false => tower.pp("vision_model"),
    }
}

/// Takes pairs of a config and a function of its `Settings`.
macro_rules! reads_transformers {
    ($($config:ty => $adapt:expr;)*) => {$(
        impl<'de> serde::Deserialize<'de> for $config {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                use serde::de::Error;
                let mut settings = Settings(serde::Deserialize::deserialize(input)?);
                let adapt: fn(&mut Settings) -> Checked = $adapt;
                settings.check_sizes().map_err(Error::custom)?;
                adapt(&mut settings).map_err(Error::custom)?;
                <$config>::deserialize(serde_json::Value::Object(settings.0)).map_err(Error::custom)
            }
        }
    )*};
}
use reads_transformers;
