"""Image classifiers, and models that match images with texts."""

from collections.abc import Callable
from typing import Any

import decoders as d
import timm
import torch
import transformers as t
from case import Case, Layout, Tensors, case, same_names
from seeded import Seeded, tokens
from seq2seq import VIT
from torch import Tensor
from transformers.models.sam import modeling_sam

CLASSES = 48
TEXT = {key: value for key, value in d.SMALL.items() if key != "num_key_value_heads"}
TEXT |= {"max_position_embeddings": 12}


def classify(c: Case, side: int, batch: int = 2) -> Callable[..., Tensors]:
    image = c.floats("image", batch, 3, side, side)

    def run(model: Any, dtype: torch.dtype) -> Tensors:
        result = model(image.to(dtype))
        return {"logits": getattr(result, "logits", result)}

    return run


def from_timm(
    name: str,
    model: str,
    side: int,
    layout: Layout = same_names,
    batch: int = 1,
    **sizes: Any,
) -> None:
    @case(name)
    def _(c: Case) -> Any:
        settings = {"num_classes": CLASSES} | sizes
        c.torch_module(
            f"timm `{model}`", lambda: timm.create_model(model, **settings), layout
        )
        return classify(c, side, batch)


def damped(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
    """For models that add up several branches in every layer, and would leave f16's range."""
    if name.endswith("running_var"):
        return seeded.draw(name, initial.shape, 2, 0.5)
    return same_names(seeded, name, initial)


from_timm("resnet", "resnet18", 32)
from_timm("convnext", "convnextv2_atto", 32)
from_timm("mobilenetv4", "mobilenetv4_conv_small", 64)
from_timm("repvgg", "repvgg_a0", 32)
from_timm("mobileone", "mobileone_s1", 32, damped)
from_timm(
    "fastvit", "fastvit_sa12", 64, damped, layers=[1] * 4, embed_dims=[16, 32, 64, 128]
)
from_timm("efficientvit", "efficientvit_m0", 224, damped)
from_timm("hiera", "hiera_tiny_224", 224, batch=2, embed_dim=8, stages=(1, 1, 2, 1))
NARROW: dict[str, Any] = {"embed_dim": 16, "depth": 1}
from_timm(
    "dinov2reg4",
    "vit_small_patch14_reg4_dinov2",
    518,
    **NARROW,
    num_heads=1,
    num_classes=7806,
)


def beit_layout(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
    """The keys' bias changes no score's share, and timm has none."""
    for part, short in [(0, "q_bias"), (2, "v_bias")]:
        if name.endswith(short):
            joint = name.replace(short, "qkv.bias")
            return seeded.weight(joint, (3 * len(initial),), initial).chunk(3)[part]
    pairs = {"gamma_1": "ls1.gamma", "gamma_2": "ls2.gamma", "fc_norm": "norm"}
    return same_names(seeded, d.renamed(name, pairs), initial)


from_timm(
    "beit",
    "beit_base_patch16_384",
    384,
    beit_layout,
    2,
    **NARROW,
    num_heads=2,
    num_classes=1000,
)


def dinov2_layout(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
    pairs = {
        "dinov2.": "",
        "embeddings.patch_embeddings.projection": "patch_embed.proj",
        "embeddings.position_embeddings": "pos_embed",
        "embeddings.": "",
        "encoder.layer": "blocks",
        "attention.output.dense": "attn.proj",
        "attention.attention": "attn",
        "query": "q_proj",
        "key": "k_proj",
        "value": "v_proj",
        "layer_scale": "ls",
        "lambda1": "gamma",
        "layernorm": "norm",
        "classifier": "head",
    }
    name = d.renamed(name, pairs)
    if d.is_qkv(name):
        return d.joined(seeded, name, initial, "qkv", [32] * 3)
    if name == "pos_embed":
        return seeded.draw(name, initial.shape)
    return same_names(seeded, name, initial)


@case("dinov2")
def dinov2(c: Case) -> Any:
    """Its image is not square, nor of the size that its positions are stored for."""
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = t.Dinov2Config(**sizes, image_size=518, num_labels=1000)
    c.transformers(t.Dinov2ForImageClassification, config, dinov2_layout)
    image = c.floats("image", 2, 3, 42, 70)
    return lambda model, dtype: {"logits": model(image.to(dtype)).logits}


@case("vit")
def vit(c: Case) -> Any:
    c.transformers(t.ViTForImageClassification, t.ViTConfig(**VIT, num_labels=CLASSES))
    return classify(c, 32)


@case("segformer")
def segformer(c: Case) -> Any:
    config = t.SegformerConfig(
        num_labels=CLASSES,
        depths=[1] * 4,
        hidden_sizes=[16, 32, 48, 64],
        num_attention_heads=[1, 2, 3, 4],
        decoder_hidden_size=32,
    )
    c.transformers(t.SegformerForSemanticSegmentation, config)
    return classify(c, 64)


def dual(name: str, family: str, **settings: Any) -> None:
    @case(name)
    def _(c: Case) -> Any:
        kind = getattr(t, f"{family}Model")
        config = kind.config_class(text_config=TEXT, vision_config=VIT, **settings)
        c.transformers(kind, config)
        image = c.floats("image", 2, 3, 32, 32)
        text = c.ids("text", tokens("text", (3, 12), d.VOCABULARY))

        def run(model: Any, dtype: torch.dtype) -> Tensors:
            return {
                "image": model.get_image_features(image.to(dtype)).pooler_output,
                "text": model.get_text_features(text).pooler_output,
            }

        return run


dual("clip", "CLIP", projection_dim=32)
dual("siglip", "Siglip")
dual("chinese_clip", "ChineseCLIP", projection_dim=32)


def sam_layout(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
    """Candle reads the original files."""
    pairs = {
        "patch_embed.projection": "patch_embed.proj",
        "neck.conv1": "neck.0",
        "neck.layer_norm1": "neck.1",
        "neck.conv2": "neck.2",
        "neck.layer_norm2": "neck.3",
        "upscale_conv1": "output_upscaling.0",
        "upscale_layer_norm": "output_upscaling.1",
        "upscale_conv2": "output_upscaling.3",
        "layer_norm": "norm",
    }
    if name.startswith("layers"):
        pairs |= {"layers": "blocks"}
    if name.startswith(("output_hypernetworks", "iou_prediction")):
        pairs = {"layers.0": "layers.1", "proj_in": "layers.0", "proj_out": "layers.2"}
    return same_names(seeded, d.renamed(name, pairs), initial)


@case("segment_anything-encoder")
def sam_encoder(c: Case) -> Any:
    config = t.SamVisionConfig(
        hidden_size=32,
        output_channels=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        image_size=48,
        patch_size=8,
        window_size=4,
        global_attn_indexes=[1],
        attn_implementation="eager",
    )
    c.torch_module(
        "Transformers `SamVisionEncoder`",
        lambda: modeling_sam.SamVisionEncoder(config),
        sam_layout,
    )
    image = c.floats("image", 2, 3, 48, 48)
    return lambda model, dtype: {"logits": model(image.to(dtype))[0]}


@case("segment_anything-decoder")
def sam_decoder(c: Case) -> Any:
    config = t.SamMaskDecoderConfig(
        hidden_size=64,
        iou_head_hidden_dim=32,
        layer_norm_eps=1e-5,
        attn_implementation="eager",
    )
    c.torch_module(
        "Transformers `SamMaskDecoder`",
        lambda: modeling_sam.SamMaskDecoder(config),
        sam_layout,
    )
    image, places, mask = (
        c.floats(name, 1, 64, 3, 3) for name in ["image", "places", "mask"]
    )
    given = [image, places, c.floats("points", 1, 2, 64)[None], mask]
    return lambda model, dtype: {
        "logits": model(*(x.to(dtype) for x in given), True)[0][0]
    }
