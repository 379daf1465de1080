//! The settings of decoders and state-space models.

use super::{reads_transformers, Checked, Settings};
use crate::gemma4_small::REUSES_KEYS;
use crate::models::*;
use serde_json::{json, Value};

reads_transformers! {
    chatglm::Config => |s| s.only("rope_ratio", 1);
    deepseek2::DeepSeekV2Config => deepseek2;
    falcon::Config => falcon;
    gemma::Config => gemma;
    gemma2::Config => gemma2;
    gemma3::Config => gemma3;
    gemma4::config::Gemma4TextConfig => gemma4;
    glm4_new::Config => glm4;
    granite::GraniteConfig => granite;
    granitemoehybrid::GraniteMoeHybridConfig => granite_hybrid;
    helium::Config => whole_rope;
    lfm2::Lfm2Config => lfm2;
    llama::LlamaConfig => llama;
    mamba::Config => mamba;
    mamba2::Config => mamba2;
    mistral::Config => |s| whole_rope(s).and(s.sliding_layers(|_| s.get("sliding_window").is_some()));
    mixtral::Config => mixtral;
    olmo::Config => plain;
    olmo2::Config => |s| plain(s).and(s.no_window());
    phi::Config => |s| s.rope(&[]);
    phi3::Config => phi3;
    qwen2::Config => qwen2;
    qwen2_moe::Config => qwen2_moe;
    qwen3::Config => qwen3;
    qwen3_moe::Config => qwen3_moe;
    recurrent_gemma::Config => recurrent_gemma;
    smol::smollm3::Config => |s| s.rope(&["yarn"]).and(s.derived_head_dim());
    stable_lm::Config => stable_lm;
    starcoder2::Config => |s| plain(s).and(s.only("tie_word_embeddings", true));
    yi::Config => |s| plain(s).and(s.off(&["attention_bias", "mlp_bias"]));
}

/// Every element of a head turns, with no scaling.
pub(super) fn whole_rope(s: &mut Settings) -> Checked {
    s.rope(&[])?;
    s.only("partial_rotary_factor", 1)
}

fn plain(s: &mut Settings) -> Checked {
    whole_rope(s)?;
    s.derived_head_dim()
}

pub(super) fn llama_layers(s: &Settings) -> Checked {
    s.off(&["attention_bias", "mlp_bias"])?;
    s.one_of("hidden_act", &[json!("silu"), json!("swish")])?;
    s.only("partial_rotary_factor", 1)?;
    s.no_window()
}

fn llama(s: &mut Settings) -> Checked {
    s.rope(&["llama3", "linear"])?;
    s.within("rope_scaling", |scaling| {
        if scaling.get("rope_type") == Some(&json!("linear")) {
            // Llama 3's scaling slows each wave that is longer than the original context.
            scaling.set("rope_type", "llama3");
            scaling.set("original_max_position_embeddings", 0);
            scaling.set("low_freq_factor", 1);
            scaling.set("high_freq_factor", 2);
        }
        Ok(())
    })?;
    without_multipliers(s)?;
    llama_layers(s).and(s.derived_head_dim())
}

/// Granite 3 is a Llama with these factors.
fn without_multipliers(s: &Settings) -> Checked {
    if let (Some(width), Some(heads)) = (s.size("hidden_size"), s.size("num_attention_heads")) {
        s.only("attention_multiplier", (heads as f64 / width as f64).sqrt())?;
    }
    let factors = [
        "embedding_multiplier",
        "residual_multiplier",
        "logits_scaling",
    ];
    factors.iter().try_for_each(|key| s.only(key, 1))
}

fn granite(s: &mut Settings) -> Checked {
    s.rope(&["granite"])?;
    without_multipliers(s)?;
    llama_layers(s).and(s.derived_head_dim())
}

fn granite_hybrid(s: &mut Settings) -> Checked {
    s.rope(&["granite"])?;
    s.only("position_embedding_type", "rope")?;
    s.only("num_local_experts", 0)?;
    s.only("tie_word_embeddings", true)?;
    if let Some(Value::Array(layers)) = s.0.get_mut("layer_types") {
        for layer in layers {
            match layer.as_str() {
                Some("full_attention") => *layer = json!("attention"),
                Some("linear_attention") => *layer = json!("mamba"),
                _ => {}
            }
        }
    }
    llama_layers(s).and(s.derived_head_dim())
}

fn mixtral(s: &mut Settings) -> Checked {
    s.fill_from("sliding_window", "max_position_embeddings");
    s.fill("use_flash_attn", false);
    plain(s)
}

/// Transformers 5 writes no size for a window that is off.
fn qwen_window(s: &mut Settings) {
    s.fill_from("sliding_window", "max_position_embeddings");
    s.fill_from("max_window_layers", "num_hidden_layers");
}

fn qwen2(s: &mut Settings) -> Checked {
    qwen_window(s);
    let first = s.size("max_window_layers");
    s.sliding_layers(|layer| s.is_on("use_sliding_window") && Some(layer) >= first)?;
    plain(s)
}

fn qwen2_moe(s: &mut Settings) -> Checked {
    qwen_window(s);
    let end = s.size("max_window_layers");
    s.sliding_layers(|layer| s.is_on("use_sliding_window") && layer % 2 == 0 && Some(layer) < end)?;
    s.only("mlp_only_layers", json!([]))?;
    s.only("qkv_bias", true)?;
    plain(s)
}

fn qwen3(s: &mut Settings) -> Checked {
    s.fill_from("max_window_layers", "num_hidden_layers");
    s.sliding_layers(|_| false)?;
    whole_rope(s)
}

fn qwen3_moe(s: &mut Settings) -> Checked {
    s.fill_from("num_experts", "num_local_experts");
    s.only("mlp_only_layers", json!([]))?;
    qwen3(s)
}

fn gemma(s: &mut Settings) -> Checked {
    s.off(&["use_bidirectional_attention"])?;
    s.only("tie_word_embeddings", true)?;
    whole_rope(s)
}

fn gemma2(s: &mut Settings) -> Checked {
    // A null turns a cap off, and its absence does not.
    for (key, cap) in [
        ("attn_logit_softcapping", 50.),
        ("final_logit_softcapping", 30.),
    ] {
        s.0.entry(key).or_insert(json!(cap));
    }
    gemma(s).and(s.sliding_layers(|layer| layer % 2 == 0))
}

fn gemma3(s: &mut Settings) -> Checked {
    s.rope_by_layer(["rope_theta", "rope_local_base_freq"])?;
    let layers = s.get("layer_types").and_then(Value::as_array);
    let first_full = |layers: &Vec<Value>| {
        let found = layers.iter().position(|layer| layer == "full_attention");
        found.unwrap_or(layers.len())
    };
    if let Some(first) = layers.map(first_full) {
        s.set("sliding_window_pattern", first + 1);
    }
    s.fill_from("sliding_window_pattern", "_sliding_window_pattern");
    s.fill("sliding_window_pattern", 6);
    let period = s.size("sliding_window_pattern").unwrap_or(1).max(1);
    s.sliding_layers(|layer| (layer + 1) % period != 0)?;
    gemma(s)
}

fn gemma4(s: &mut Settings) -> Checked {
    let reusing = s.size("num_kv_shared_layers").unwrap_or(0) as usize;
    if let Some(Value::Array(layers)) = s.0.get_mut("layer_types") {
        for kind in layers.iter_mut().rev().take(reusing) {
            *kind = json!(format!(
                "{}{REUSES_KEYS}",
                kind.as_str().unwrap_or_default()
            ));
        }
    }
    s.only("use_bidirectional_attention", "vision")?;
    s.off(&["enable_moe_block"])?;
    let rope = s.get("rope_parameters").cloned().unwrap_or_default();
    s.within("rope_parameters", |rope| {
        rope.within("sliding_attention", |local| {
            local.only("rope_type", "default")
        })?;
        rope.within("full_attention", |global| {
            global
                .only("rope_type", "proportional")
                .and(global.only("factor", 1))
        })
    })?;
    if let Some(theta) = rope["full_attention"].get("rope_theta") {
        s.set("rope_theta", theta.clone());
    }
    if !s.is_on("attention_k_eq_v") {
        s.0.remove("num_global_key_value_heads");
    }
    let layers = s.get("per_layer_config").and_then(Value::as_object);
    if let Some(global) = layers.and_then(|layers| layers.values().next()).cloned() {
        s.fill("global_head_dim", global["head_dim"].clone());
        s.fill(
            "num_global_key_value_heads",
            global["num_key_value_heads"].clone(),
        );
    }
    Ok(())
}

fn recurrent_gemma(s: &mut Settings) -> Checked {
    if s.get("block_types").is_some() {
        s.0.remove("_block_types");
    }
    s.rope(&[])?;
    s.only("tie_word_embeddings", true)
}

fn glm4(s: &mut Settings) -> Checked {
    s.rope(&[])?;
    s.fill("partial_rotary_factor", 0.5);
    s.fill("attention_bias", true);
    s.no_window()
}

fn phi3(s: &mut Settings) -> Checked {
    const ORIGINAL: &str = "original_max_position_embeddings";
    s.rope(&["longrope"])?;
    // The field has room for one. The rest are in generation_config.json too.
    if let Some(first) = s.get("eos_token_id").and_then(|ids| ids.get(0)).cloned() {
        s.set("eos_token_id", first);
    }
    if let Some(scaling) = s.get("rope_scaling").cloned() {
        s.fill(ORIGINAL, scaling[ORIGINAL].clone());
        let contexts = [ORIGINAL, "max_position_embeddings"].map(|key| s.size(key).unwrap_or(1));
        s.within("rope_scaling", |scaling| {
            scaling.only("factor", contexts[1] as f64 / contexts[0] as f64)?;
            scaling.only("attention_factor", Value::Null)
        })?;
        s.no_window()?;
    } else {
        // With no scaling, the model takes this field for how far back a query sees.
        let window = s
            .size("sliding_window")
            .or(s.size("max_position_embeddings"));
        s.set(ORIGINAL, window.min(s.size("max_position_embeddings")));
    }
    s.derived_head_dim()
}

fn stable_lm(s: &mut Settings) -> Checked {
    s.rope(&[])?;
    s.fill_from("partial_rotary_factor", "rope_pct");
    s.fill_from("layer_norm_eps", "norm_eps");
    s.off(&["qk_layernorm", "use_parallel_residual"])
}

fn falcon(s: &mut Settings) -> Checked {
    whole_rope(s)?;
    s.only("rope_theta", 10_000)?;
    s.only("activation", "gelu")?;
    s.off(&["alibi", "new_decoder_architecture"])
}

fn deepseek2(s: &mut Settings) -> Checked {
    s.rope(&["yarn"])?;
    s.off(&["mlp_bias"])?;
    s.fill("n_group", 1);
    s.fill("topk_group", 1);
    s.within("rope_scaling", |yarn| {
        yarn.fill("beta_fast", 32);
        yarn.fill("beta_slow", 1);
        if yarn.get("mscale").is_none() || yarn.get("mscale_all_dim").is_none() {
            yarn.only("mscale_all_dim", 0)?;
            yarn.set("mscale", 1);
            yarn.set("mscale_all_dim", 0);
        }
        yarn.only("attention_factor", Value::Null)
    })
}

fn lfm2(s: &mut Settings) -> Checked {
    whole_rope(s)?;
    s.off(&["conv_bias"])?;
    s.fill_from("tie_embedding", "tie_word_embeddings");
    s.fill("tie_embedding", true);
    if let Some(Value::Array(full)) = s.get("full_attn_idxs") {
        let kind = |layer| {
            if full.contains(&json!(layer)) {
                "full_attention"
            } else {
                "conv"
            }
        };
        let layers = 0..s.size("num_hidden_layers").unwrap_or(0);
        s.fill("layer_types", layers.map(kind).collect::<Vec<_>>());
    }
    let given = s.size("block_ff_dim").or(s.size("intermediate_size"));
    let (Some(mut inner), Some(width)) = (given, s.size("hidden_size")) else {
        return Ok(());
    };
    let multiplier = s.get("block_ffn_dim_multiplier").and_then(Value::as_f64);
    let (multiplier, multiple) = (multiplier.unwrap_or(1.), s.size("block_multiple_of"));
    let adjusted = |size: f64| {
        let size = (size.floor() * multiplier) as u64;
        size.checked_next_multiple_of(multiple.unwrap_or(256))
    };
    if s.get("block_auto_adjust_ff_dim") != Some(&json!(false)) {
        inner = adjusted(inner as f64 * 2. / 3.).unwrap_or(0);
    }
    // The model takes its MLP to be a multiple of its width, rounded up.
    if adjusted(width as f64 * 4.) != Some(inner) {
        s.set(
            "block_ffn_dim_multiplier",
            inner as f64 / (8. * width as f64),
        );
        s.set("block_multiple_of", inner.max(1));
    }
    Ok(())
}

fn state_space(s: &Settings) -> Checked {
    s.only("conv_kernel", 4)?;
    s.only("layer_norm_epsilon", 1e-5)?;
    s.only("hidden_act", "silu")?;
    s.only("use_conv_bias", true)?;
    s.off(&["use_bias"])
}

fn mamba(s: &mut Settings) -> Checked {
    s.fill_from("d_model", "hidden_size");
    s.fill_from("n_layer", "num_hidden_layers");
    s.fill("pad_vocab_size_multiple", 1);
    s.only("tie_word_embeddings", true)?;
    state_space(s)
}

fn mamba2(s: &mut Settings) -> Checked {
    // Transformers' own files give the size of the table, which needs no padding.
    if s.get("hidden_size").is_some() {
        s.fill("pad_vocab_size_multiple", 1);
    }
    let limits = s.get("time_step_limit").and_then(Value::as_array);
    // JSON has no infinity, so readers put a vast number in its place.
    let binds = |limit: &Value| {
        limit
            .as_f64()
            .is_some_and(|limit| limit > 0. && limit < 1e30)
    };
    if limits.is_some_and(|limits| limits.iter().any(binds)) {
        return Err("time_step_limit is not supported by this model".into());
    }
    state_space(s)
}
