//! What each architecture's settings and tensors are called in GGUF.

use super::rope::rope_factors;
use crate::architecture::Architecture::{self, *};
use crate::folder::ModelFolder;
use anyhow::{ensure, Context, Result};
use candle_core::quantized::gguf_file::Value;
use candle_nn::Activation;
use candle_transformers::models::{mistral, phi3, qwen2, qwen3, qwen3_moe};

/// A model's sizes, as its config gives them.
pub struct Layout {
    pub architecture: Architecture,
    pub vocabulary: usize,
    pub layers: usize,
    pub width: usize,
    pub hidden: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head: usize,
    /// Their number, and their own hidden size.
    pub experts: Option<(usize, usize)>,
    pub is_tied: bool,
    /// Factors for RoPE's frequencies, by their tensors' names.
    pub rope: Vec<(&'static str, Vec<f32>)>,
    /// The keys lack the architecture's name. Of two that are the same, the later counts.
    pub settings: Vec<(&'static str, Value)>,
}

fn count(count: usize) -> Value {
    Value::U32(count.try_into().unwrap_or(u32::MAX))
}

/// Candle's configs have these fields in common, but no trait.
macro_rules! common {
    ($architecture:expr, $config:expr, $head:expr, $is_tied:expr) => {{
        let config = &$config;
        let derived = config.hidden_size.checked_div(config.num_attention_heads);
        let head = $head.or(derived).context("the model has no heads")?;
        Layout {
            architecture: $architecture,
            vocabulary: config.vocab_size,
            layers: config.num_hidden_layers,
            width: config.hidden_size,
            hidden: config.intermediate_size,
            heads: config.num_attention_heads,
            key_heads: config.num_key_value_heads,
            head,
            experts: None,
            is_tied: $is_tied,
            rope: Vec::new(),
            settings: vec![
                ("vocab_size", count(config.vocab_size)),
                ("context_length", count(config.max_position_embeddings)),
                ("block_count", count(config.num_hidden_layers)),
                ("embedding_length", count(config.hidden_size)),
                ("feed_forward_length", count(config.intermediate_size)),
                ("attention.head_count", count(config.num_attention_heads)),
                ("attention.head_count_kv", count(config.num_key_value_heads)),
                ("attention.key_length", count(head)),
                ("attention.value_length", count(head)),
                (
                    "attention.layer_norm_rms_epsilon",
                    Value::F32(config.rms_norm_eps as f32),
                ),
                ("rope.dimension_count", count(head)),
                (
                    "rope.freq_base",
                    Value::F32(f64::from(config.rope_theta) as f32),
                ),
            ],
        }
    }};
}

/// A file can hold only the usual value of these settings.
fn require(settings: &[(&str, bool)]) -> Result<()> {
    for (name, is_usual) in settings {
        ensure!(is_usual, "GGUF cannot hold this model's {name}");
    }
    Ok(())
}

fn silu(activation: Activation) -> (&'static str, bool) {
    let is_silu = matches!(activation, Activation::Silu | Activation::Swish);
    ("hidden_act", is_silu)
}

impl Layout {
    pub fn of(folder: &ModelFolder) -> Result<Self> {
        let settings = folder.settings()?;
        match settings.architecture {
            Llama => {
                let config = folder.llama_config()?;
                let mut layout = common!(Llama, config, None, config.tie_word_embeddings);
                let factors = rope_factors(&config, layout.head);
                layout.rope.extend(factors.map(|all| ("rope_freqs", all)));
                Ok(layout)
            }
            Mistral => Self::mistral(settings.parse()?),
            Qwen2 => Self::qwen2(settings.parse()?),
            Qwen3 => Self::qwen3(settings.parse()?),
            Qwen3Moe => Self::qwen3_moe(settings.parse()?),
            Gemma3 => Self::gemma3(settings.gemma3()?),
            Phi3 => Self::phi3(settings.parse()?),
        }
    }

    fn with(mut self, settings: impl IntoIterator<Item = (&'static str, Value)>) -> Self {
        self.settings.extend(settings);
        self
    }

    /// A Llama's file has no window, so its context ends where the window would start to slide.
    fn mistral(config: mistral::Config) -> Result<Self> {
        require(&[silu(config.hidden_act)])?;
        let window = config.sliding_window.unwrap_or(usize::MAX);
        let context = count(window.min(config.max_position_embeddings));
        Ok(common!(Mistral, config, config.head_dim, false).with([("context_length", context)]))
    }

    fn qwen2(config: qwen2::Config) -> Result<Self> {
        require(&[
            silu(config.hidden_act),
            ("use_sliding_window", !config.use_sliding_window),
        ])?;
        Ok(common!(Qwen2, config, None, config.tie_word_embeddings))
    }

    fn qwen3(config: qwen3::Config) -> Result<Self> {
        require(&[
            silu(config.hidden_act),
            ("attention_bias", !config.attention_bias),
            ("use_sliding_window", !config.use_sliding_window),
        ])?;
        Ok(common!(
            Qwen3,
            config,
            Some(config.head_dim),
            config.tie_word_embeddings
        ))
    }

    fn qwen3_moe(config: qwen3_moe::Config) -> Result<Self> {
        require(&[
            ("decoder_sparse_step", config.decoder_sparse_step == 1),
            ("norm_topk_prob", config.norm_topk_prob),
        ])?;
        let layout = Self {
            architecture: Qwen3Moe,
            experts: Some((config.num_experts, config.moe_intermediate_size)),
            ..Self::qwen3((&config).into())?
        };
        Ok(layout.with([
            ("expert_count", count(config.num_experts)),
            ("expert_used_count", count(config.num_experts_per_tok)),
            (
                "expert_feed_forward_length",
                count(config.moe_intermediate_size),
            ),
        ]))
    }

    fn gemma3(
        (config, factor): (candle_transformers::models::gemma3::Config, f64),
    ) -> Result<Self> {
        // Readers take it from the head size, except for the 27B model, which they know by its depth.
        let scalar = match config.num_hidden_layers {
            62 => config.hidden_size / config.num_attention_heads,
            _ => config.head_dim,
        };
        require(&[
            ("attention_bias", !config.attention_bias),
            (
                "attn_logit_softcapping",
                config.attn_logit_softcapping.is_none(),
            ),
            (
                "hidden_activation",
                config.hidden_activation == Activation::GeluPytorchTanh,
            ),
            (
                "query_pre_attn_scalar",
                config.query_pre_attn_scalar == scalar,
            ),
        ])?;
        let cap = config.final_logit_softcapping.unwrap_or(0.);
        Ok(common!(Gemma3, config, Some(config.head_dim), true).with([
            ("attention.sliding_window", count(config.sliding_window)),
            (
                "attention.sliding_window_pattern",
                count(config.sliding_window_pattern),
            ),
            ("final_logit_softcapping", Value::F32(cap as f32)),
            (
                "rope.freq_base_swa",
                Value::F32(config.rope_local_base_freq as f32),
            ),
            ("rope.scaling.type", Value::String("linear".into())),
            ("rope.scaling.factor", Value::F32(factor as f32)),
        ]))
    }

    fn phi3(config: phi3::Config) -> Result<Self> {
        require(&[silu(config.hidden_act)])?;
        let mut layout = common!(Phi3, config, None, config.tie_word_embeddings);
        let turned = layout.head as f64 * config.partial_rotary_factor.unwrap_or(1.);
        layout = layout.with([("rope.dimension_count", count(turned as usize))]);
        let extended = config.max_position_embeddings;
        let original = config.original_max_position_embeddings.unwrap_or(extended);
        let Some(scaling) = config.rope_scaling else {
            let window = if original < extended { original } else { 0 };
            return Ok(layout.with([("attention.sliding_window", count(window))]));
        };
        layout.rope = vec![
            ("rope_factors_short", scaling.short_factor),
            ("rope_factors_long", scaling.long_factor),
        ];
        let growth = (extended as f64 / original as f64).max(1.);
        let gain = (1. + growth.log(original as f64)).sqrt();
        Ok(layout.with([
            ("attention.sliding_window", count(0)),
            ("rope.scaling.original_context_length", count(original)),
            ("rope.scaling.attn_factor", Value::F32(gain as f32)),
        ]))
    }

    /// Each tensor of a layer: its name in GGUF, its name in the folder, and its shape. `{}` stands
    /// for the number of each expert.
    pub fn layer(&self) -> Vec<(&'static str, &'static str, Vec<usize>)> {
        let Self {
            width,
            hidden,
            head,
            ..
        } = *self;
        let (queries, keys) = (self.heads * head, self.key_heads * head);
        let mut tensors = vec![
            ("attn_norm.weight", "input_layernorm.weight", vec![width]),
            (
                "attn_output.weight",
                "self_attn.o_proj.weight",
                vec![width, queries],
            ),
        ];
        tensors.extend(match self.architecture {
            Phi3 => vec![(
                "attn_qkv.weight",
                "self_attn.qkv_proj.weight",
                vec![queries + 2 * keys, width],
            )],
            _ => vec![
                (
                    "attn_q.weight",
                    "self_attn.q_proj.weight",
                    vec![queries, width],
                ),
                (
                    "attn_k.weight",
                    "self_attn.k_proj.weight",
                    vec![keys, width],
                ),
                (
                    "attn_v.weight",
                    "self_attn.v_proj.weight",
                    vec![keys, width],
                ),
            ],
        });
        tensors.extend(match self.architecture {
            Qwen2 => vec![
                ("attn_q.bias", "self_attn.q_proj.bias", vec![queries]),
                ("attn_k.bias", "self_attn.k_proj.bias", vec![keys]),
                ("attn_v.bias", "self_attn.v_proj.bias", vec![keys]),
            ],
            Qwen3 | Qwen3Moe | Gemma3 => vec![
                ("attn_q_norm.weight", "self_attn.q_norm.weight", vec![head]),
                ("attn_k_norm.weight", "self_attn.k_norm.weight", vec![head]),
            ],
            Llama | Mistral | Phi3 => Vec::new(),
        });
        tensors.extend(match self.architecture {
            Gemma3 => vec![
                (
                    "post_attention_norm.weight",
                    "post_attention_layernorm.weight",
                    vec![width],
                ),
                (
                    "ffn_norm.weight",
                    "pre_feedforward_layernorm.weight",
                    vec![width],
                ),
                (
                    "post_ffw_norm.weight",
                    "post_feedforward_layernorm.weight",
                    vec![width],
                ),
            ],
            _ => vec![(
                "ffn_norm.weight",
                "post_attention_layernorm.weight",
                vec![width],
            )],
        });
        let down = (
            "ffn_down.weight",
            "mlp.down_proj.weight",
            vec![width, hidden],
        );
        tensors.extend(match (self.architecture, self.experts) {
            (_, Some((experts, hidden))) => vec![
                (
                    "ffn_gate_inp.weight",
                    "mlp.gate.weight",
                    vec![experts, width],
                ),
                (
                    "ffn_gate_exps.weight",
                    "mlp.experts.{}.gate_proj.weight",
                    vec![experts, hidden, width],
                ),
                (
                    "ffn_up_exps.weight",
                    "mlp.experts.{}.up_proj.weight",
                    vec![experts, hidden, width],
                ),
                (
                    "ffn_down_exps.weight",
                    "mlp.experts.{}.down_proj.weight",
                    vec![experts, width, hidden],
                ),
            ],
            (Phi3, _) => vec![
                (
                    "ffn_up.weight",
                    "mlp.gate_up_proj.weight",
                    vec![2 * hidden, width],
                ),
                down,
            ],
            _ => vec![
                (
                    "ffn_gate.weight",
                    "mlp.gate_proj.weight",
                    vec![hidden, width],
                ),
                ("ffn_up.weight", "mlp.up_proj.weight", vec![hidden, width]),
                down,
            ],
        });
        tensors
    }
}
