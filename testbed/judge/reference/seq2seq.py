"""Encoder-decoders of text, speech and images."""

import itertools
from collections.abc import Callable
from typing import Any

import decoders as d
import torch
import transformers as t
from case import Case, Settings, Tensors, case
from seeded import Seeded, tokens
from torch import Tensor


def decode(
    c: Case,
    source: Tensor,
    chunks: list[int],
    vocabulary: int = d.VOCABULARY,
    argument: str = "decoder_input_ids",
) -> Callable[..., Tensors]:
    target = c.ids("target", tokens("target", (len(source), sum(chunks)), vocabulary))
    c.facts["chunks"] = chunks
    lasts = [end - 1 for end in itertools.accumulate(chunks)]

    def run(model: Any, dtype: torch.dtype) -> Tensors:
        given = source.to(dtype) if source.is_floating_point() else source
        result = model(given, **{argument: target}, use_cache=False)
        return {"logits": result.logits[:, lasts]}

    return run


def t5_layout(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
    """T5 does not scale its scores, and real ones have small queries."""
    if name.endswith(".q.weight"):
        return seeded.draw(name, initial.shape, 0, 0.07)
    return seeded.weight(name, initial.shape, initial)


def overflowing_layout(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
    """As in Flan-T5, the MLPs give more than f16 holds."""
    if name.endswith(".wo.weight"):
        return seeded.draw(name, initial.shape, 0, 30000)
    return t5_layout(seeded, name, initial)


def t5(name: str, settings: Settings, layout: Any = t5_layout) -> None:
    @case(name)
    def _(c: Case) -> Any:
        sizes = {"d_model": 64, "d_kv": 16, "d_ff": 96, "num_layers": 2, "num_heads": 4}
        config = t.T5Config(vocab_size=d.VOCABULARY, **sizes, **settings)
        c.transformers(t.T5ForConditionalGeneration, config, layout)
        source = c.ids("source", tokens("source", (2, 140), d.VOCABULARY))
        return decode(c, source, d.CHUNKS)


FLAN = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
t5("t5", {})
t5("t5-flan", FLAN)
t5("t5-overflow", FLAN, overflowing_layout)
t5("quantized_t5", {})

BART: Settings = {
    "vocab_size": d.VOCABULARY,
    "d_model": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
}
for side in ["encoder", "decoder"]:
    BART |= {f"{side}_layers": 2, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 256}


@case("marian")
def marian(c: Case) -> Any:
    config = t.MarianConfig(**BART, scale_embedding=True, activation_function="swish")
    c.transformers(t.MarianMTModel, config)
    source = c.ids("source", tokens("source", (1, 280), d.VOCABULARY))
    return decode(c, source, d.CHUNKS)


@case("whisper")
def whisper(c: Case) -> Any:
    sizes = {"num_mel_bins": 8, "max_source_positions": 24, "max_target_positions": 64}
    config = t.WhisperConfig(**BART, **sizes, begin_suppress_tokens=None)
    c.transformers(t.WhisperForConditionalGeneration, config)
    # Candle's decoder keeps no keys, and reads the whole text at each step.
    return decode(c, c.floats("source", 2, 8, 48), [9, 7, 1, 1])


VIT: Settings = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "image_size": 32,
    "patch_size": 8,
}


@case("trocr")
def trocr(c: Case) -> Any:
    text = {key: value for key, value in BART.items() if "encoder" not in key}
    config = t.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        t.ViTConfig(**VIT), t.TrOCRConfig(**text, cross_attention_hidden_size=64)
    )
    c.transformers(t.VisionEncoderDecoderModel, config)
    return decode(c, c.floats("source", 1, 3, 32, 32), d.CHUNKS)


@case("blip")
def blip(c: Case) -> Any:
    text = {
        key: value for key, value in d.SMALL.items() if key != "num_key_value_heads"
    }
    config = t.BlipConfig(text_config=text | {"sep_token_id": 2}, vision_config=VIT)
    c.transformers(t.BlipForConditionalGeneration, config)
    return decode(c, c.floats("source", 2, 3, 32, 32), d.CHUNKS, argument="input_ids")
