//! The settings of encoders, encoder-decoders, and models of images and sound.

use super::decoders::{llama_layers, whole_rope};
use super::{reads_transformers, Checked, Settings};
use crate::models::*;
use serde_json::{json, Value};

reads_transformers! {
    bert::Config => bert;
    llava::config::HFLLaVATextConfig => llava;
    llava::config::LLaVAConfig => llava;
    modernbert::Config => modernbert;
    nomic_bert::Config => nomic_bert;
    paddleocr_vl::config::Config => paddleocr_vl;
    paligemma::Config => paligemma;
    pixtral::vision_model::Config => pixtral_vision;
    quantized_t5::Config => t5;
    qwen3_vl::config::Config => qwen3_vl;
    qwen3_vl::config::TextConfig => qwen3_vl_text;
    t5::Config => t5;
    voxtral::voxtral_llama::VoxtralLlamaConfig => voxtral_text;
    whisper::Config => whisper;
    xlm_roberta::Config => bert;
    z_image::text_encoder::TextEncoderConfig => whole_rope;
}

/// `remote` takes the trait from a config that derives it, as it does `Deserialize`.
macro_rules! writes_as_derived {
    ($($config:ty),*) => {$(
        impl serde::Serialize for $config {
            fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                <$config>::serialize(self, output)
            }
        }
    )*};
}
writes_as_derived!(llava::config::HFLLaVATextConfig, llava::config::LLaVAConfig);

fn llava(s: &mut Settings) -> Checked {
    s.fill_from("torch_dtype", "dtype");
    whole_rope(s)
}

fn bert(s: &mut Settings) -> Checked {
    s.fill("position_embedding_type", "absolute");
    s.only("position_embedding_type", "absolute")?;
    s.off(&["is_decoder"])
}

fn modernbert(s: &mut Settings) -> Checked {
    s.rope_by_layer(["global_rope_theta", "local_rope_theta"])?;
    // Transformers reads only `norm_eps`.
    s.fill_from("norm_eps", "layer_norm_eps");
    s.0.remove("layer_norm_eps");
    s.fill_from("layer_norm_eps", "norm_eps");
    s.fill("global_attn_every_n_layers", 3);
    let period = s.size("global_attn_every_n_layers").unwrap_or(0);
    if period == 0 {
        return Err("global_attn_every_n_layers must be positive".into());
    }
    s.sliding_layers(|layer| layer % period != 0)?;
    // If the classifier's settings do not parse, serde drops them all, the pooling too.
    if let Some(Value::Object(ids)) = s.0.get_mut("label2id") {
        for id in ids.values_mut().filter(|id| id.is_number()) {
            *id = json!(id.to_string());
        }
    }
    s.only("hidden_activation", "gelu")?;
    // A bare encoder's files have no head for these to be about.
    if s.get("architectures") != Some(&json!(["ModernBertModel"])) {
        s.only("classifier_activation", "gelu")?;
        s.off(&["classifier_bias"])?;
    }
    s.off(&["attention_bias", "mlp_bias", "norm_bias"])
}

fn nomic_bert(s: &mut Settings) -> Checked {
    // The original files have GPT-2's names, and `rope_parameters` of a kind that is never applied.
    if s.get("n_embd").is_some() {
        return Ok(());
    }
    whole_rope(s)?;
    for (key, newer) in [
        ("n_embd", "hidden_size"),
        ("n_head", "num_attention_heads"),
        ("n_layer", "num_hidden_layers"),
        ("n_inner", "intermediate_size"),
        ("n_positions", "max_position_embeddings"),
        ("layer_norm_epsilon", "layer_norm_eps"),
        ("rotary_emb_base", "rope_theta"),
    ] {
        s.fill_from(key, newer);
    }
    s.only("hidden_act", "silu")
}

fn t5(s: &mut Settings) -> Checked {
    // Transformers 5 always writes that the embeddings are tied, and keeps the old meaning here.
    if let Some(scales) = s.get("scale_decoder_outputs").cloned() {
        s.set("tie_word_embeddings", scales);
    }
    s.fill("is_encoder_decoder", true);
    s.fill("feed_forward_proj", "relu");
    Ok(())
}

fn whisper(s: &mut Settings) -> Checked {
    s.fill("suppress_tokens", json!([]));
    s.only("activation_function", "gelu")?;
    s.off(&["scale_embedding"])
}

fn paddleocr_vl(s: &mut Settings) -> Checked {
    if let Some(Value::Object(text)) = s.0.remove("text_config") {
        for (key, value) in text {
            s.fill(&key, value);
        }
    }
    let rope = s.get("rope_scaling").or(s.get("rope_parameters")).cloned();
    s.rope(&["mrope"])?;
    s.set("rope_scaling", rope);
    Ok(())
}

fn paligemma(s: &mut Settings) -> Checked {
    // This is about its prompt, which it always reads both ways.
    s.within("text_config", |text| {
        text.only("use_bidirectional_attention", true)?;
        text.0.remove("use_bidirectional_attention");
        Ok(())
    })
}

fn qwen3_vl(s: &mut Settings) -> Checked {
    let is_tied = s.is_on("tie_word_embeddings");
    s.within("text_config", |text| {
        text.fill("tie_word_embeddings", is_tied);
        Ok(())
    })
}

fn qwen3_vl_text(s: &mut Settings) -> Checked {
    for key in ["rope_scaling", "rope_parameters"] {
        s.within(key, |rope| {
            rope.only("mrope_section", json!(crate::mrope::SECTIONS))
        })?;
    }
    s.off(&["attention_bias"])?;
    s.no_window()?;
    whole_rope(s)
}

fn pixtral_vision(s: &mut Settings) -> Checked {
    s.fill("hidden_act", "gelu");
    s.rope(&["axial"])
}

fn voxtral_text(s: &mut Settings) -> Checked {
    s.fill("use_flash_attn", false);
    s.rope(&[])?;
    llama_layers(s)
}
