//! What Gemma 4's small models add: an embedding for each layer, and layers that reuse keys.
//!
//! The config has no field for either. The first is read from the weights' shapes, and the second
//! from a suffix in `layer_types`.

use crate::models::gemma4::config::Gemma4TextConfig;
use candle::{Module, Result, Tensor};
use candle_nn::{linear_no_bias, rms_norm, Activation, Embedding, Linear, RmsNorm, VarBuilder};

/// Ends the type of a layer that takes its keys and values from the last of that type to make any.
pub(crate) const REUSES_KEYS: &str = ", reusing keys";

/// The latest keys and values of full and of sliding attention.
pub(crate) type SharedKeys = [Option<(Tensor, Tensor)>; 2];

pub(crate) fn reuses_keys(cfg: &Gemma4TextConfig, layer: usize) -> bool {
    cfg.layer_types
        .get(layer)
        .is_some_and(|kind| kind.ends_with(REUSES_KEYS))
}

#[derive(Debug, Clone)]
pub(crate) struct LayerEmbeddings {
    table: Embedding,
    projection: Linear,
    norm: RmsNorm,
    width: usize,
}

impl LayerEmbeddings {
    pub fn load(cfg: &Gemma4TextConfig, vb: &VarBuilder) -> Result<Option<Self>> {
        const TABLE: &str = "embed_tokens_per_layer.weight";
        if !vb.contains_tensor(TABLE) {
            return Ok(None);
        }
        let table = vb.get_unchecked(TABLE)?;
        let all = table.dim(1)?;
        let width = all / cfg.num_hidden_layers.max(1);
        Ok(Some(Self {
            table: Embedding::new(table, all),
            projection: linear_no_bias(cfg.hidden_size, all, vb.pp("per_layer_model_projection"))?,
            norm: rms_norm(width, cfg.rms_norm_eps, vb.pp("per_layer_projection_norm"))?,
            width,
        }))
    }

    /// As (batch, position, layer, element), from the tokens and their ordinary embeddings.
    pub fn forward(&self, ids: &Tensor, embeds: &Tensor) -> Result<Tensor> {
        let (batch, length, hidden) = embeds.dims3()?;
        let by_layer = |xs: Tensor| xs.reshape((batch, length, (), self.width));
        let own = by_layer((self.table.forward(ids)? * (self.width as f64).sqrt())?)?;
        let projected = by_layer((self.projection.forward(embeds)? / (hidden as f64).sqrt())?)?;
        (self.norm.forward(&projected)? + own)? * std::f64::consts::FRAC_1_SQRT_2
    }
}

/// Adds a layer's own embedding to its output.
#[derive(Debug, Clone)]
pub(crate) struct LayerGate {
    gate: Linear,
    activation: Activation,
    projection: Linear,
    norm: RmsNorm,
}

impl LayerGate {
    pub fn load(
        cfg: &Gemma4TextConfig,
        embeddings: &LayerEmbeddings,
        vb: VarBuilder,
    ) -> Result<Self> {
        let (hidden, width) = (cfg.hidden_size, embeddings.width);
        Ok(Self {
            gate: linear_no_bias(hidden, width, vb.pp("per_layer_input_gate"))?,
            activation: cfg.hidden_activation,
            projection: linear_no_bias(width, hidden, vb.pp("per_layer_projection"))?,
            norm: rms_norm(hidden, cfg.rms_norm_eps, vb.pp("post_per_layer_input_norm"))?,
        })
    }

    pub fn forward(&self, xs: &Tensor, embedding: &Tensor) -> Result<Tensor> {
        let gated = (xs.apply(&self.gate)?.apply(&self.activation)? * embedding)?;
        xs + gated.apply(&self.projection)?.apply(&self.norm)?
    }
}
