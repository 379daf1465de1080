"""Audio codecs. Rounding can change which code is nearest, so encoders stop before the codes."""

import re
from typing import Any

import decoders as d
import torch
import transformers as t
from case import Case, Tensors, case
from seeded import Seeded, tokens
from torch import Tensor
from transformers.models.dac.modeling_dac import DacDecoder


def encodec_layout(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
    pairs = {
        "parametrizations.weight.original0": "weight_g",
        "parametrizations.weight.original1": "weight_v",
    }
    name = d.renamed(name, pairs)
    if ".bias_" in name:
        return seeded.draw(name, initial.shape, 0, 0.2)
    return seeded.weight(name, initial.shape, initial)


@case("encodec")
def encodec(c: Case) -> Any:
    config = t.EncodecConfig(
        hidden_size=16,
        num_filters=8,
        upsampling_ratios=[5, 2],
        codebook_size=32,
        target_bandwidths=[24.0],
        last_kernel_size=5,
    )
    c.transformers(t.EncodecModel, config, encodec_layout)
    # So short that some layers get fewer samples than they mirror.
    sound = c.floats("sound", 2, 1, 33)
    codes = c.ids("codes", tokens("codes", (2, 2, 12), 32))

    def run(model: Any, dtype: torch.dtype) -> Tensors:
        return {
            "latent": model.encoder(sound.to(dtype)),
            "sound": model.decoder(
                model.quantizer.decode(codes.transpose(0, 1)).to(dtype)
            ),
        }

    return run


@case("mimi")
def mimi(c: Case) -> Any:
    config = t.MimiConfig(
        sampling_rate=150,
        hidden_size=32,
        num_filters=8,
        upsampling_ratios=[3, 2],
        upsample_groups=32,
        codebook_size=32,
        codebook_dim=16,
        vector_quantization_hidden_dimension=16,
        num_quantizers=2,
        num_hidden_layers=2,
        intermediate_size=64,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=16,
        sliding_window=7,
    )
    c.transformers(t.MimiModel, config)
    sound = c.floats("sound", 2, 1, 120)
    codes = c.ids("codes", tokens("codes", (2, 2, 12), 32))

    def run(model: Any, dtype: torch.dtype) -> Tensors:
        return {
            "latent": model.encoder(sound.to(dtype)).latents,
            "sound": model.decode(codes)[0],
        }

    return run


def dac_layout(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
    """Candle reads the original files, which number their layers and keep weight norms."""
    if block := re.match(r"block\.(\d)\.", name):
        inner = {
            "snake1": "block.0",
            "conv_t1": "block.1",
            "conv1": "block.1",
            "snake2": "block.2",
            "conv2": "block.3",
        }
        inner |= {f"res_unit{n}": f"block.{n + 1}" for n in [1, 2, 3]}
        name = f"model.{int(block[1]) + 1}.{d.renamed(name[block.end() :], inner)}"
    else:
        name = d.renamed(
            name, {"conv1": "model.0", "snake1": "model.3", "conv2": "model.4"}
        )
    if not name.endswith("weight"):
        return seeded.weight(name, initial.shape, initial)
    direction = seeded.draw(f"{name}_v", initial.shape)
    length = seeded.draw(f"{name}_g", (len(initial), 1, 1), 0.6, 0.2)
    return length * direction / direction.square().sum((1, 2), keepdim=True).sqrt()


@case("dac")
def dac(c: Case) -> Any:
    config = t.DacConfig(
        encoder_hidden_size=4, decoder_hidden_size=32, downsampling_ratios=[2, 4]
    )
    c.torch_module("Transformers `DacDecoder`", lambda: DacDecoder(config), dac_layout)
    latent = c.floats("latent", 2, 16, 9)
    return lambda model, dtype: {"sound": model(latent.to(dtype))}
