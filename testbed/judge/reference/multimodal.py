"""Decoders whose prompt holds an image or a sound."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import decoders as d
import timm
import torch
import transformers as t
from case import Case, Tensors, case
from ggufs import halves_apart
from seeded import Seeded, tokens
from seq2seq import VIT
from torch import Tensor
from vision import classify

MEDIUM_TOKEN = d.VOCABULARY - 1
PATCHES = 16


def prompted(
    c: Case, before: int, count: int, **media: Callable[[Tensor], Tensor]
) -> Callable[..., Tensors]:
    """The first chunk has `count` places for the medium, after `before` tokens."""
    text = c.ids("text", tokens("text", (1, sum(d.CHUNKS)), MEDIUM_TOKEN))
    c.facts["chunks"] = d.CHUNKS
    places = torch.full((1, count), MEDIUM_TOKEN)
    ids = torch.cat([text[:, :before], places, text[:, before:]], 1)
    lasts = [count + end - 1 for end in itertools.accumulate(d.CHUNKS)]

    def run(model: Any, dtype: torch.dtype) -> Tensors:
        given = {name: make(ids) for name, make in media.items()}
        given = {
            k: v.to(dtype) if v.is_floating_point() else v for k, v in given.items()
        }
        return {
            "logits": model(input_ids=ids, use_cache=False, **given).logits[:, lasts]
        }

    return run


def paligemma_config() -> Any:
    return t.PaliGemmaConfig(
        vision_config=VIT | {"vision_use_head": False},
        text_config=d.SMALL | d.GEMMA,
        projection_dim=64,
        hidden_size=64,
        vocab_size=d.VOCABULARY,
        image_token_index=MEDIUM_TOKEN,
    )


@case("paligemma")
def paligemma(c: Case) -> Any:
    c.transformers(t.PaliGemmaForConditionalGeneration, paligemma_config())
    image = c.floats("image", 1, 3, 32, 32)
    # Each place of the first chunk sees all of it.
    prefix = PATCHES + d.CHUNKS[0]
    return prompted(
        c,
        0,
        PATCHES,
        pixel_values=lambda _: image,
        token_type_ids=lambda ids: (torch.arange(ids.shape[1]) >= prefix).long()[None],
    )


def colpali_layout(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
    pairs = {"vlm.": "model.", "embedding_proj_layer": "custom_text_proj"}
    return seeded.weight(d.renamed(name, pairs), initial.shape, initial)


@case("colpali")
def colpali(c: Case) -> Any:
    config = t.ColPaliConfig(vlm_config=paligemma_config())
    c.transformers(t.ColPaliForRetrieval, config, colpali_layout)
    image = c.floats("image", 1, 3, 32, 32)
    text = c.ids("text", tokens("text", (1, 7), MEDIUM_TOKEN))
    page = torch.cat([torch.full((1, PATCHES), MEDIUM_TOKEN), text], 1)

    def run(model: Any, dtype: torch.dtype) -> Tensors:
        def embed(ids: Tensor, **more: Tensor) -> Tensor:
            prefix = torch.zeros_like(ids)
            return model(input_ids=ids, token_type_ids=prefix, **more).embeddings

        return {"page": embed(page, pixel_values=image.to(dtype)), "query": embed(text)}

    return run


def llava_config(vision: Any, text: Any, **settings: Any) -> Any:
    return t.LlavaConfig(
        vision_config=vision,
        text_config=text,
        image_token_index=MEDIUM_TOKEN,
        **settings,
    )


@case("pixtral")
def pixtral(c: Case) -> Any:
    config = llava_config(
        t.PixtralVisionConfig(**VIT),
        t.MistralConfig(**d.SMALL, **d.rope(), sliding_window=None),
        vision_feature_layer=-1,
        vision_feature_select_strategy="full",
    )
    c.transformers(t.LlavaForConditionalGeneration, config)
    image = c.floats("image", 1, 3, 32, 24)
    return prompted(
        c,
        0,
        12,
        pixel_values=lambda _: image,
        image_sizes=lambda _: torch.tensor([[32, 24]]),
    )


@case("llava")
def llava(c: Case) -> Any:
    config = t.LlavaNextConfig(
        vision_config=t.CLIPVisionConfig(**VIT | {"num_hidden_layers": 3}),
        text_config=t.LlamaConfig(**d.SMALL, **d.rope()),
        image_token_index=MEDIUM_TOKEN,
        image_grid_pinpoints=[[32, 64], [64, 32]],
    )
    c.transformers(t.LlavaNextForConditionalGeneration, config)
    # The whole image, and two tiles side by side. Each of their four rows ends in a newline.
    tiles = c.floats("image", 3, 3, 32, 32)
    return prompted(
        c,
        2,
        3 * PATCHES + 4,
        pixel_values=lambda _: tiles[None],
        image_sizes=lambda _: torch.tensor([[32, 64]]),
    )


@case("voxtral")
def voxtral(c: Case) -> Any:
    audio = {
        "hidden_size": 32,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_mel_bins": 8,
        "max_source_positions": 24,
    }
    config = t.VoxtralConfig(
        audio_config=audio,
        text_config=d.SMALL | d.rope() | {"head_dim": 32},
        audio_token_id=MEDIUM_TOKEN,
    )
    c.transformers(t.VoxtralForConditionalGeneration, config)
    sound = c.floats("sound", 1, 8, 48)
    return prompted(c, 2, 6, input_features=lambda _: sound)


def moondream_layout(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
    pairs = {"patch_embed.proj": "patch_embed.linear"}
    stage, name = d.renamed(name, pairs).split(".", 1)
    name = ["encoder.model.visual.", "projection.mlp."][int(stage)] + name
    shape = initial.flatten(1).shape if initial.ndim == 4 else initial.shape
    return seeded.weight(name, shape, initial).reshape(initial.shape)


@case("moondream")
def moondream(c: Case) -> Any:
    """Its image encoder. Its decoder is `mixformer`."""

    def build() -> Any:
        gelu = {"act_layer": functools.partial(torch.nn.GELU, "tanh")}
        encoder = timm.models.VisionTransformer(
            img_size=42,
            patch_size=14,
            num_classes=0,
            global_pool="",
            class_token=False,
            embed_dim=64,
            depth=2,
            num_heads=4,
            **gelu,
        )
        return torch.nn.Sequential(encoder, timm.layers.Mlp(64, 96, 48, **gelu))

    c.torch_module("timm `VisionTransformer`", build, moondream_layout)
    return classify(c, 42)


def torchtune_layout(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
    pairs = {
        "model.": "",
        "self_attn": "attn",
        "o_proj": "output_proj",
        "gate_proj": "w1",
        "down_proj": "w2",
        "up_proj": "w3",
        "input_layernorm": "sa_norm",
        "post_attention_layernorm": "mlp_norm",
        "norm.weight": "norm.scale",
    }
    weight = seeded.weight(d.renamed(name, pairs), initial.shape, initial)
    return halves_apart(weight) if "q_proj" in name or "k_proj" in name else weight


@case("csm")
def csm(c: Case) -> Any:
    """Its backbone and its decoder, which are Llamas that turn neighbouring elements."""
    scaling = d.LLAMA3["rope_parameters"] | {"original_max_position_embeddings": 8192}
    settings = {"rope_parameters": scaling, "max_position_embeddings": 16384}
    d.set_up(c, "Llama", settings, torchtune_layout)
    return d.texts(c, "offset")


@case("qwen3_vl")
def qwen3_vl(c: Case) -> Any:
    """The split of a head among an image's axes is fixed, and needs 128 elements."""
    vision = {
        "depth": 2,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_heads": 2,
        "patch_size": 4,
        "out_hidden_size": 64,
        "num_position_embeddings": 9,
        "deepstack_visual_indexes": [0],
    }
    text = d.SMALL | d.rope(mrope_section=[24, 20, 20]) | {"head_dim": 128}
    config = t.Qwen3VLConfig(
        text_config=text, vision_config=vision, image_token_id=MEDIUM_TOKEN
    )
    c.transformers(t.Qwen3VLForConditionalGeneration, config)
    patches = c.floats("image", 24, 96)
    return prompted(
        c,
        2,
        6,
        pixel_values=lambda _: patches,
        image_grid_thw=lambda _: torch.tensor([[1, 4, 6]]),
        mm_token_type_ids=lambda ids: (ids == MEDIUM_TOKEN).int(),
    )


@case("paddleocr_vl")
def paddleocr_vl(c: Case) -> Any:
    text = d.SMALL | d.rope(mrope_section=[2, 3, 3]) | {"head_dim": 16}
    config = t.PaddleOCRVLConfig(
        text_config=text, vision_config=VIT, image_token_id=MEDIUM_TOKEN
    )
    c.transformers(t.PaddleOCRVLForConditionalGeneration, config)
    image = c.floats("image", 1, 3, 32, 48)
    patches = image[0].unfold(1, 8, 8).unfold(2, 8, 8).flatten(1, 2).transpose(0, 1)
    return prompted(
        c,
        2,
        6,
        pixel_values=lambda _: patches,
        image_grid_thw=lambda _: torch.tensor([[1, 4, 6]]),
        mm_token_type_ids=lambda ids: (ids == MEDIUM_TOKEN).int(),
    )
