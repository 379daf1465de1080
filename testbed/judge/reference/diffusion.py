"""Denoisers, their autoencoders and their text encoders."""

from collections.abc import Callable
from typing import Any

import decoders as d
import diffusers
import torch
import transformers as t
from case import Case, Layout, Tensors, case, same_names
from diffusers.loaders import single_file_utils as files
from seeded import Seeded, tokens
from torch import Tensor
from vision import TEXT


def set_up(c: Case, kind: Any, layout: Layout = same_names, **settings: Any) -> None:
    c.torch_module(f"diffusers `{kind.__name__}`", lambda: kind(**settings), layout)


@case("stable_diffusion-unet")
def unet(c: Case) -> Any:
    set_up(
        c,
        diffusers.UNet2DConditionModel,
        block_out_channels=[32, 64],
        down_block_types=["CrossAttnDownBlock2D", "DownBlock2D"],
        up_block_types=["UpBlock2D", "CrossAttnUpBlock2D"],
        layers_per_block=1,
        norm_num_groups=8,
        cross_attention_dim=32,
        attention_head_dim=2,
    )
    latent, text = c.floats("latent", 2, 4, 8, 8), c.floats("text", 2, 7, 32)
    return lambda model, dtype: {
        "noise": model(latent.to(dtype), 981, text.to(dtype)).sample
    }


def autoencoder(name: str, **settings: Any) -> None:
    @case(name)
    def _(c: Case) -> Any:
        set_up(
            c,
            diffusers.AutoencoderKL,
            block_out_channels=[32, 64],
            down_block_types=["DownEncoderBlock2D"] * 2,
            up_block_types=["UpDecoderBlock2D"] * 2,
            **settings,
        )
        latent = c.floats("latent", 1, 4, 6, 6)
        return lambda model, dtype: {"image": model.decode(latent.to(dtype)).sample}


def converted(convert: Callable[[Tensors], Tensors], shapes: dict[str, Any]) -> Layout:
    """Draws a checkpoint in the authors' layout, and has diffusers convert it."""
    state: Tensors = {}

    def value(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
        if not state:
            one = torch.ones(1)
            original = {key: seeded.weight(key, s, one) for key, s in shapes.items()}
            state.update(convert(original))
        return state[name]

    return value


def linears(sizes: dict[str, tuple[int, int]]) -> dict[str, Any]:
    weights = {f"{name}.weight": size for name, size in sizes.items()}
    return weights | {f"{name}.bias": size[:1] for name, size in sizes.items()}


def flux_shapes(width: int, head: int) -> dict[str, Any]:
    sizes = {"img_in": (width, 16), "txt_in": (width, 32)}
    for name, size in [("time_in", 256), ("guidance_in", 256), ("vector_in", 24)]:
        sizes |= {
            f"{name}.in_layer": (width, size),
            f"{name}.out_layer": (width, width),
        }
    norms = ["single_blocks.0.norm"]
    for stream in ["double_blocks.0.img", "double_blocks.0.txt"]:
        sizes |= {
            f"{stream}_mod.lin": (6 * width, width),
            f"{stream}_attn.qkv": (3 * width, width),
            f"{stream}_attn.proj": (width, width),
            f"{stream}_mlp.0": (4 * width, width),
            f"{stream}_mlp.2": (width, 4 * width),
        }
        norms.append(f"{stream}_attn.norm")
    sizes |= {
        "single_blocks.0.modulation.lin": (3 * width, width),
        "single_blocks.0.linear1": (7 * width, width),
        "single_blocks.0.linear2": (width, 5 * width),
        "final_layer.linear": (16, width),
        "final_layer.adaLN_modulation.1": (2 * width, width),
    }
    scales = {f"{n}.{p}_norm.scale": (head,) for n in norms for p in ["query", "key"]}
    return linears(sizes) | scales


def convert_flux(original: Tensors) -> Tensors:
    """diffusers cuts one projection at the real model's width, so that one is cut here."""
    parts, real_width = {}, 3072
    for kind in ["weight", "bias"]:
        name = f"single_blocks.0.linear1.{kind}"
        width = len(original[name]) // 7
        pieces = original[name].split([width] * 3 + [4 * width])
        for part, piece in zip(
            ["attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp"], pieces
        ):
            parts[f"single_transformer_blocks.0.{part}.{kind}"] = piece
        original[name] = torch.zeros(7 * real_width)
    rest: Tensors = files.convert_flux_transformer_checkpoint_to_diffusers(original)
    return rest | parts


@case("flux")
def flux(c: Case) -> Any:
    set_up(
        c,
        diffusers.FluxTransformer2DModel,
        converted(convert_flux, flux_shapes(64, 32)),
        in_channels=16,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=32,
        num_attention_heads=2,
        joint_attention_dim=32,
        pooled_projection_dim=24,
        guidance_embeds=True,
        axes_dims_rope=[4, 14, 14],
    )
    latent, text = c.floats("latent", 1, 20, 16), c.floats("text", 1, 7, 32)
    pooled = c.floats("pooled", 1, 24)
    # Places from all over an image of 2,048 pixels a side.
    places = c.ids("places", tokens("places", (20, 3), 128))
    return lambda model, dtype: {
        "velocity": model(
            latent.to(dtype),
            text.to(dtype),
            pooled.to(dtype),
            torch.tensor([0.5]),
            places.to(dtype),
            torch.zeros(7, 3, dtype=dtype),
            torch.tensor([4.0]),
        ).sample
    }


def mmdit_shapes(width: int) -> dict[str, Any]:
    sizes = {"context_embedder": (width, 32)}
    for name, size in [("t_embedder", 256), ("y_embedder", 24)]:
        sizes |= {f"{name}.mlp.0": (width, size), f"{name}.mlp.2": (width, width)}
    for block in ["0.x", "0.context", "1.x", "1.context"]:
        name, is_last = f"joint_blocks.{block}_block", block == "1.context"
        sizes[f"{name}.attn.qkv"] = (3 * width, width)
        sizes[f"{name}.adaLN_modulation.1"] = ((2 if is_last else 6) * width, width)
        if not is_last:
            sizes[f"{name}.attn.proj"] = (width, width)
            sizes[f"{name}.mlp.fc1"] = (4 * width, width)
            sizes[f"{name}.mlp.fc2"] = (width, 4 * width)
    sizes["final_layer.linear"] = (16, width)
    sizes["final_layer.adaLN_modulation.1"] = (2 * width, width)
    return linears(sizes) | {
        "pos_embed": (1, 64, width),
        "x_embedder.proj.weight": (width, 4, 2, 2),
        "x_embedder.proj.bias": (width,),
    }


@case("mmdit")
def mmdit(c: Case) -> Any:
    set_up(
        c,
        diffusers.SD3Transformer2DModel,
        converted(
            files.convert_sd3_transformer_checkpoint_to_diffusers, mmdit_shapes(64)
        ),
        sample_size=16,
        in_channels=4,
        out_channels=4,
        num_layers=2,
        attention_head_dim=32,
        num_attention_heads=2,
        joint_attention_dim=32,
        caption_projection_dim=64,
        pooled_projection_dim=24,
        pos_embed_max_size=8,
    )
    latent, text = c.floats("latent", 2, 4, 8, 12), c.floats("text", 2, 7, 32)
    pooled, times = c.floats("pooled", 2, 24), torch.tensor([981.0, 30.0])
    return lambda model, dtype: {
        "velocity": model(
            latent.to(dtype), text.to(dtype), pooled.to(dtype), times
        ).sample
    }


@case("z_image-transformer")
def z_image(c: Case) -> Any:
    settings: dict[str, Any] = {
        "in_channels": 4,
        "dim": 384,
        "n_layers": 1,
        "n_refiner_layers": 1,
        "n_heads": 3,
        "n_kv_heads": 3,
        "cap_feat_dim": 32,
    }
    set_up(c, diffusers.ZImageTransformer2DModel, **settings)
    c.facts["config"] = settings
    # Neither length is a multiple of 32, to which the model pads them.
    latent, text = c.floats("latent", 1, 4, 1, 8, 12), c.floats("text", 1, 7, 32)

    def run(model: Any, dtype: torch.dtype) -> Tensors:
        time = torch.tensor([0.5])
        result = model(list(latent.to(dtype)), time, list(text.to(dtype))).sample
        return {"velocity": torch.stack(result)}

    return run


@case("z_image-text_encoder")
def z_image_text(c: Case) -> Any:
    config = t.Qwen3Config(**d.SMALL | d.QWEN3 | {"num_hidden_layers": 3})
    c.transformers(t.Qwen3ForCausalLM, config)
    text = c.ids("text", tokens("text", (1, 280), d.VOCABULARY))
    return lambda model, dtype: {
        "states": model(text, output_hidden_states=True).hidden_states[-2]
    }


@case("stable_diffusion-clip")
def clip_text(c: Case) -> Any:
    def nested(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
        name = f"text_model.{name.removeprefix('text_model.')}"
        return seeded.weight(name, initial.shape, initial)

    config = t.CLIPTextConfig(**TEXT, hidden_act="gelu")
    c.transformers(t.CLIPTextModel, config, nested)
    text = c.ids("text", tokens("text", (2, 12), d.VOCABULARY))
    return lambda model, dtype: {"states": model(text).last_hidden_state}


def flux_decoder_layout(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
    pairs = {
        "conv_norm_out": "norm_out",
        "conv_shortcut": "nin_shortcut",
        "mid_block.resnets.0": "mid.block_1",
        "mid_block.resnets.1": "mid.block_2",
        "mid_block.attentions.0": "mid.attn_1",
        "group_norm": "norm",
        "to_out.0": "proj_out",
        "to_": "",
        "up_blocks.0": "up.1",
        "up_blocks.1": "up.0",
        "down_blocks": "down",
        "resnets": "block",
        "samplers.0": "sample",
    }
    # The authors' attention has 1×1 convolutions where diffusers has linear layers.
    shape = (*initial.shape, 1, 1) if initial.ndim == 2 else initial.shape
    return seeded.weight(d.renamed(name, pairs), shape, initial).reshape(initial.shape)


UNQUANTIZED = {"use_quant_conv": False, "use_post_quant_conv": False}
autoencoder("stable_diffusion-vae")
autoencoder("z_image-vae", **UNQUANTIZED)
autoencoder("flux-autoencoder", layout=flux_decoder_layout, **UNQUANTIZED)
