"""Decoders in llama.cpp's GGUF layout, whose tensor names come from its own `gguf` package."""

import re
from typing import Any

import decoders as d
import gguf
import torch
from case import Case, Layout, Settings, case
from seeded import Seeded
from torch import Tensor
from transformers import LlamaConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

# llama.cpp turns neighbouring elements in these, so its converter reorders the rows of a head.
INTERLEAVED = ("llama", "smollm3")
HEAD = 16


def halves_apart(weight: Tensor) -> Tensor:
    """Rows that turn with their neighbours, in the order that Transformers turns them in."""
    pairs = weight.reshape(-1, HEAD // 2, 2, weight.shape[1])
    return pairs.transpose(1, 2).reshape(weight.shape)


def layout(arch: str) -> Layout:
    known = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(known[arch], 4)

    def value(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
        expert = re.search(r"experts\.(\d+)\.", name)
        name = name.replace(expert[0], "experts.") if expert else name
        new = names.get_name(name, try_suffixes=(".weight", ".bias"))
        assert new, name
        if expert:
            spread = (3 / initial.shape[1]) ** 0.5
            return seeded.draw(new, (4, *initial.shape), 0, spread)[int(expert[1])]
        if arch == "gemma3" and "norm" in name:
            return seeded.draw(new, initial.shape, 1, 0.3) - 1
        shape = initial.squeeze().shape
        weight = seeded.weight(new, shape, initial).reshape(initial.shape)
        if arch in INTERLEAVED and re.search(r"attn_[qk]\.", new):
            return halves_apart(weight)
        return weight

    return value


def form(
    name: str,
    arch: str,
    family: str,
    settings: Settings,
    metadata: Settings | None = None,
    tensors: dict[str, Any] | None = None,
) -> None:
    @case(name)
    def _(c: Case) -> Any:
        d.set_up(c, family, settings, layout(arch))
        config = c.facts.pop("config")
        head = config.get("head_dim") or HEAD
        turned = config["rope_parameters"].get("partial_rotary_factor", 1)
        epsilon = next(value for key, value in config.items() if key.endswith("_eps"))
        keys = {
            "vocab_size": config["vocab_size"],
            "context_length": config["max_position_embeddings"],
            "block_count": config["num_hidden_layers"],
            "embedding_length": config["hidden_size"],
            "feed_forward_length": config["intermediate_size"],
            "attention.head_count": config["num_attention_heads"],
            "attention.head_count_kv": config["num_key_value_heads"],
            "attention.key_length": head,
            "attention.value_length": head,
            "attention.layer_norm_epsilon": epsilon,
            "attention.layer_norm_rms_epsilon": epsilon,
            "rope.dimension_count": int(head * turned),
            "rope.freq_base": d.THETA["rope_theta"],
        } | (metadata or {})
        c.facts["metadata"] = {f"{arch}.{key}": value for key, value in keys.items()}
        c.facts["metadata"]["general.architecture"] = arch
        c.facts["vectors"] = tensors or {}
        return d.texts(c, "offset", by_prefix=settings is d.LONGROPE)


def llama3_factors() -> Any:
    """llama.cpp stores how much each frequency is slowed."""
    slowed, _ = ROPE_INIT_FUNCTIONS["llama3"](LlamaConfig(**d.SMALL, **d.LLAMA3))
    plain = d.THETA["rope_theta"] ** -(torch.arange(0, HEAD, 2) / HEAD)
    return (plain / slowed).tolist()


YARN = {
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 4.0,
    "rope.scaling.original_context_length": 1024,
}
LINEAR = {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}
WINDOW = {"attention.sliding_window": d.WINDOW}
TIED = {"tie_word_embeddings": True}

form("quantized_llama", "llama", "Llama", d.rope())
FACTORS = {"rope_freqs.weight": llama3_factors()}
form("quantized_llama-llama3", "llama", "Llama", d.LLAMA3 | TIED, tensors=FACTORS)
form("quantized_llama-linear", "llama", "Llama", d.rope("linear", factor=4.0), LINEAR)
form("quantized_llama-yarn", "llama", "Llama", d.YARN, YARN)
form("quantized_qwen2", "qwen2", "Qwen2", d.YARN, YARN)
form("quantized_qwen3", "qwen3", "Qwen3", d.QWEN3 | TIED)
form("quantized_qwen3-yarn", "qwen3", "Qwen3", d.QWEN3 | d.YARN, YARN)
form(
    "quantized_qwen3_moe",
    "qwen3moe",
    "Qwen3Moe",
    d.QWEN3_MOE,
    {"expert_count": 4, "expert_used_count": 2, "expert_feed_forward_length": 32},
)
form(
    "quantized_gemma3",
    "gemma3",
    "Gemma3",
    d.GEMMA3
    | {
        "num_hidden_layers": 2,
        "query_pre_attn_scalar": 32,
        "rope_parameters": d.GEMMA3["rope_parameters"]
        | {"full_attention": d.rope("linear", factor=4.0)["rope_parameters"]},
    },
    WINDOW
    | LINEAR
    | {"attention.sliding_window_pattern": 2, "rope.freq_base_swa": 300.0},
)
form("quantized_phi", "phi2", "Phi", d.PHI)
form("quantized_phi3", "phi3", "Phi3", d.rope() | {"sliding_window": d.WINDOW}, WINDOW)
form(
    "quantized_phi3-longrope",
    "phi3",
    "Phi3",
    d.LONGROPE,
    {"rope.scaling.original_context_length": 32},
    {
        "rope_factors_short.weight": d.SHORT_FACTOR,
        "rope_factors_long.weight": d.LONG_FACTOR,
    },
)
form("quantized_glm4", "glm4", "Glm4", d.GLM)
form(
    "quantized_lfm2",
    "lfm2",
    "Lfm2",
    d.LFM2,
    {"attention.head_count_kv": [0, 2], "shortconv.l_cache": 3},
)
form("quantized_smollm3", "smollm3", "SmolLM3", d.SMOLLM3)
