"""Decoders and state-space models. The reference reads each text whole, with no cache."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import torch
import transformers
from case import Case, Layout, Settings, Tensors, case, same_names
from seeded import Seeded, tokens
from torch import Tensor

VOCABULARY = 32
SMALL: Settings = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
# A prompt and a second chunk, both longer than WINDOW, and then single tokens.
CHUNKS = [9, 7] + [1] * 40
WINDOW = 6
FAR = [300, 2100]
LONG_CHUNKS = [300, 1, 1, 1, 1760, 1, 1, 1]
THETA = {"rope_theta": 5000.0}


def rope(kind: str = "default", **settings: Any) -> Settings:
    return {"rope_parameters": THETA | {"rope_type": kind} | settings}


LLAMA3 = rope(
    "llama3",
    factor=8.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=128,
)
YARN = rope("yarn", factor=4.0, original_max_position_embeddings=1024)
SHORT_FACTOR, LONG_FACTOR = [1, 1.25, 1.5, 2, 2.5, 3], [1, 2, 3, 5, 8, 13]
LONGROPE = rope(
    "longrope",
    short_factor=SHORT_FACTOR,
    long_factor=LONG_FACTOR,
    partial_rotary_factor=0.75,
    original_max_position_embeddings=32,
) | {"original_max_position_embeddings": 32}
GEMMA: Settings = rope() | {"head_dim": 32}
GEMMA2 = GEMMA | {"sliding_window": WINDOW, "query_pre_attn_scalar": 12}
GEMMA3: Settings = GEMMA2 | {
    "layer_types": ["sliding_attention", "full_attention"],
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
        "full_attention": rope()["rope_parameters"],
    },
}
EXPERTS: Settings = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": WINDOW}
QWEN3 = rope() | {"head_dim": 32}
QWEN3_MOE = QWEN3 | EXPERTS | {"num_experts": 4, "norm_topk_prob": True}
PHI = rope(partial_rotary_factor=0.5) | {"num_key_value_heads": 4}
GLM = rope(partial_rotary_factor=0.5) | {"head_dim": 16}
LFM2 = rope() | {"layer_types": ["conv", "full_attention"], "block_multiple_of": 32}
SMOLLM3 = rope() | {"num_hidden_layers": 4}
DEEPSEEK = EXPERTS | {
    "num_key_value_heads": 4,
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "first_k_dense_replace": 1,
    "kv_lora_rank": 32,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 16,
    "v_head_dim": 16,
    "routed_scaling_factor": 2.0,
}


def texts(c: Case, positions: str, by_prefix: bool = False) -> Callable[..., Tensors]:
    """`positions` is where Candle's model takes them from: an `offset`, its `cache`, or `none`.

    Far positions cost six tokens with an offset, and otherwise the whole way there.
    """
    runs = {"batch": (2, 0, CHUNKS)}
    if positions == "offset":
        runs |= {f"at{start}": (1, start, [1] * 6) for start in FAR}
    if positions == "cache":
        runs["long"] = (1, 0, LONG_CHUNKS)
    for name, (batch, _, chunks) in runs.items():
        c.ids(name, tokens(name, (batch, sum(chunks)), VOCABULARY))
    c.facts["runs"] = {name: run[1:] for name, run in runs.items()}

    def logits(model: Any, ids: Tensor, start: int) -> Tensor:
        places = torch.arange(start, start + ids.shape[1])[None]
        given = {"position_ids": places} if start else {}
        return model(input_ids=ids, use_cache=False, **given).logits

    def run(model: Any, dtype: torch.dtype) -> Tensors:
        found = {}
        for name, (_, start, chunks) in runs.items():
            ids, ends = c.inputs[name], list(itertools.accumulate(chunks))
            if by_prefix:
                rows = [logits(model, ids[:, :end], start)[:, -1] for end in ends]
                found[name] = torch.stack(rows, 1)
            else:
                found[name] = logits(model, ids, start)[:, [end - 1 for end in ends]]
        return found

    return run


def set_up(
    c: Case, family: str, settings: Settings, layout: Layout = same_names
) -> None:
    kind = getattr(transformers, f"{family}ForCausalLM")
    config = kind.config_class(**copy.deepcopy(SMALL | settings))
    c.transformers(kind, config, layout)
    if "num_experts_per_tok" in settings:
        # In halves a near tie picks another expert, in PyTorch too, and spoils its row.
        c.facts["typical"] = True


def decoder(
    name: str,
    family: str,
    settings: Settings,
    positions: str = "offset",
    layout: Layout = same_names,
    config: Settings | None = None,
) -> None:
    """`config` is given to Candle in place of the saved one."""

    @case(name)
    def _(c: Case) -> Any:
        set_up(c, family, settings, layout)
        if config:
            c.facts["config"] = config
        return texts(c, positions, by_prefix=settings is LONGROPE)


def transformers4(settings: Settings) -> Settings:
    """As Transformers 4 wrote them."""
    scaling = dict(settings["rope_parameters"])
    theta = scaling.pop("rope_theta")
    rest = {key: value for key, value in settings.items() if key != "rope_parameters"}
    return SMALL | rest | {"rope_theta": theta, "rope_scaling": scaling}


decoder("llama", "Llama", rope())
decoder("llama-llama3", "Llama", LLAMA3 | {"tie_word_embeddings": True})
decoder("llama-linear", "Llama", rope("linear", factor=4.0))
decoder(
    "llama-transformers4",
    "Llama",
    LLAMA3,
    config=transformers4(LLAMA3) | {"rms_norm_eps": 1e-6},
)
decoder("yi", "Llama", rope())
decoder("granite", "Llama", rope())
decoder("mistral", "Mistral", rope() | {"sliding_window": WINDOW, "head_dim": 32})
decoder("mistral-whole", "Mistral", rope() | {"sliding_window": None})
MIXTRAL = rope() | {"num_local_experts": 4, "num_experts_per_tok": 2}
decoder("mixtral", "Mixtral", MIXTRAL)
decoder("mixtral-window", "Mixtral", MIXTRAL | {"sliding_window": WINDOW})
decoder("qwen2", "Qwen2", rope() | {"tie_word_embeddings": True})
decoder("qwen2-window", "Qwen2", rope() | QWEN_WINDOW | {"max_window_layers": 1})
decoder(
    "qwen2_moe",
    "Qwen2Moe",
    rope()
    | EXPERTS
    | QWEN_WINDOW
    | {"num_experts": 4, "shared_expert_intermediate_size": 64},
)
decoder("qwen3", "Qwen3", QWEN3)
decoder("qwen3_moe", "Qwen3Moe", QWEN3_MOE)
decoder("gemma", "Gemma", GEMMA)
CAPS = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
decoder("gemma2", "Gemma2", GEMMA2 | CAPS)
decoder("gemma3", "Gemma3", GEMMA3)
decoder(
    "gemma4",
    "Gemma4",
    {
        "head_dim": 16,
        "global_head_dim": 32,
        "num_global_key_value_heads": 1,
        "attention_k_eq_v": True,
        "sliding_window": WINDOW,
        "layer_types": GEMMA3["layer_types"],
        "hidden_size_per_layer_input": 0,
        "final_logit_softcapping": 3.0,
    },
)
decoder(
    "gemma4-small",
    "Gemma4",
    {
        "head_dim": 16,
        "global_head_dim": 32,
        "sliding_window": WINDOW,
        "num_hidden_layers": 4,
        "layer_types": GEMMA3["layer_types"] * 2,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": VOCABULARY,
    },
)
decoder("phi", "Phi", PHI, "cache")
decoder("phi3", "Phi3", rope() | {"sliding_window": WINDOW})
decoder("phi3-longrope", "Phi3", LONGROPE)
decoder("olmo", "Olmo", rope() | {"clip_qkv": 1.5})
decoder("olmo2", "Olmo2", rope())
decoder(
    "stable_lm", "StableLm", rope(partial_rotary_factor=0.5) | {"use_qkv_bias": True}
)
decoder("starcoder2", "Starcoder2", rope() | {"sliding_window": WINDOW})
decoder("helium", "Helium", rope() | {"head_dim": 16})
decoder("smollm3", "SmolLM3", SMOLLM3)
decoder("smollm3-yarn", "SmolLM3", SMOLLM3 | YARN)
decoder("glm4_new", "Glm4", GLM)
decoder("lfm2", "Lfm2", LFM2)
decoder("falcon", "Falcon", {"ffn_hidden_size": 256}, "cache")
MPT = {
    "d_model": 64,
    "n_heads": 4,
    "n_layers": 2,
    "expansion_ratio": 4,
    "max_seq_len": 4096,
}
ALIBI = {"attn_prefix_lm": False, "attn_alibi": True, "attn_alibi_bias_max": 8}
decoder(
    "mpt",
    "Mpt",
    MPT,
    "none",
    config=MPT | ALIBI | {"vocab_size": VOCABULARY, "kv_n_heads": 4},
)
decoder("bigcode", "GPTBigCode", {"n_inner": 96}, "cache")
decoder(
    "granitemoehybrid",
    "GraniteMoeHybrid",
    rope()
    | {
        "layer_types": ["attention"] * 2,
        "position_embedding_type": "rope",
        "num_local_experts": 0,
        "shared_intermediate_size": 96,
        "mamba_n_heads": 8,
        "tie_word_embeddings": True,
        "attention_multiplier": 0.3,
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.5,
        "logits_scaling": 2.0,
    },
)
decoder(
    "deepseek2",
    "DeepseekV2",
    DEEPSEEK
    | {"q_lora_rank": None}
    | rope(**YARN["rope_parameters"], kind="yarn", mscale=0.7, mscale_all_dim=0.7),
)
GROUPS = {"topk_method": "group_limited_greedy", "n_group": 4, "topk_group": 2}
decoder(
    "deepseek2-groups", "DeepseekV2", DEEPSEEK | rope() | GROUPS | {"q_lora_rank": 32}
)
decoder(
    "recurrent_gemma",
    "RecurrentGemma",
    rope(partial_rotary_factor=0.5)
    | {
        "block_types": ["recurrent", "attention"],
        "attention_window_size": WINDOW,
        "lru_width": 64,
        "logits_soft_cap": 3.0,
    },
)
decoder("mamba", "Mamba", {"intermediate_size": 128}, "none")
MAMBA2 = {"num_heads": 8, "head_dim": 16, "state_size": 8, "n_groups": 1}
decoder("mamba2", "Mamba2", MAMBA2 | {"tie_word_embeddings": True}, "none")


def renamed(name: str, pairs: dict[str, str]) -> str:
    for old, new in pairs.items():
        name = name.replace(old, new)
    return name


def joined(
    seeded: Seeded, name: str, initial: Tensor, joint: str, rows: list[int]
) -> Tensor:
    """A part of one projection that makes queries, keys and values."""
    part = next(i for i, p in enumerate("qkv") if f"{p}_proj" in name)
    name = name.replace(f"{'qkv'[part]}_proj", joint)
    whole = seeded.weight(name, (sum(rows), *initial.shape[1:]), initial)
    return whole.split(rows)[part]


def is_qkv(name: str) -> bool:
    return any(f"{part}_proj" in name for part in "qkv")


def chatglm_layout(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
    name = renamed(
        name,
        {
            "model.embed_tokens": "transformer.embedding.word_embeddings",
            "model.layers": "transformer.encoder.layers",
            "model.norm": "transformer.encoder.final_layernorm",
            "lm_head": "transformer.output_layer",
            "self_attn": "self_attention",
            "o_proj": "dense",
            "gate_up_proj": "dense_h_to_4h",
            "down_proj": "dense_4h_to_h",
        },
    )
    if is_qkv(name):
        return joined(seeded, name, initial, "query_key_value", [64, 32, 32])
    return same_names(seeded, name, initial)


CHATGLM = {
    "num_layers": 2,
    "padded_vocab_size": VOCABULARY,
    "hidden_size": 64,
    "ffn_hidden_size": 96,
    "kv_channels": 16,
    "num_attention_heads": 4,
    "multi_query_group_num": 2,
    "seq_length": 4096,
    "layernorm_epsilon": 1.5625e-7,
    "apply_residual_connection_post_layernorm": False,
    "add_bias_linear": False,
    "fp32_residual_connection": False,
    "rmsnorm": True,
    "post_layer_norm": True,
    "add_qkv_bias": True,
    "bias_dropout_fusion": True,
    "multi_query_attention": True,
    "apply_query_key_layer_scaling": True,
    "attention_softmax_in_fp32": True,
}
for module, ratio in [("chatglm", 1), ("glm4", 5), ("codegeex4_9b", 5)]:
    base = rope(rope_theta=1e4 * ratio, partial_rotary_factor=0.5)
    original = CHATGLM | {"rope_ratio": ratio}
    decoder(module, "Glm", GLM | base, "cache", chatglm_layout, original)


def mixformer_layout(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
    name = renamed(
        name,
        {
            "lm_head": "lm_head.linear",
            "model.embed_tokens": "transformer.embd.wte",
            "model.layers": "transformer.h",
            "model.final_layernorm": "lm_head.ln",
            "input_layernorm": "ln",
            "self_attn": "mixer",
            "dense": "out_proj",
        },
    )
    if is_qkv(name):
        return joined(seeded, name, initial, "Wqkv", [64] * 3)
    return same_names(seeded, name, initial)


MIXFORMER = {
    "vocab_size": VOCABULARY,
    "n_positions": 4096,
    "n_embd": 64,
    "n_layer": 2,
    "n_inner": 96,
    "n_head": 4,
    "rotary_dim": 8,
    "activation_function": "gelu_new",
    "layer_norm_epsilon": 1e-5,
    "tie_word_embeddings": False,
    "pad_vocab_size_multiple": 1,
}
MIXFORMER_PHI = PHI | rope(rope_theta=1e4, partial_rotary_factor=0.5)
decoder("mixformer", "Phi", MIXFORMER_PHI, "cache", mixformer_layout, MIXFORMER)
decoder(
    "quantized_mixformer", "Phi", MIXFORMER_PHI, "cache", mixformer_layout, MIXFORMER
)
decoder("quantized_mistral", "Mistral", rope() | {"sliding_window": WINDOW})
decoder("quantized_stable_lm", "StableLm", rope(partial_rotary_factor=0.5))
