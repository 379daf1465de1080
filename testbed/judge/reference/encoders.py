"""Text encoders, on a padded batch and on a text that passes position 256."""

from collections.abc import Callable
from typing import Any

import decoders as d
import torch
import transformers
from case import Case, Settings, Tensors, case
from seeded import tokens

SMALL: Settings = {
    key: value for key, value in d.SMALL.items() if key != "num_key_value_heads"
} | {"max_position_embeddings": 512}


def padded(
    c: Case, lengths: dict[str, list[int]], pad: int = 0, vocabulary: int = d.VOCABULARY
) -> None:
    """A negative length is padded on the left."""
    for name, sizes in lengths.items():
        places = torch.arange(max(sizes))
        rows = [places < n if n > 0 else places.flip(0) < -n for n in sizes]
        mask = c.ids(f"{name}.mask", torch.stack(rows).long())
        ids = tokens(name, mask.shape, vocabulary)
        c.ids(name, ids.where(mask == 1, pad))
    c.facts["texts"] = list(lengths)


def encode(c: Case, **options: Any) -> Callable[..., Tensors]:
    """What a model gives at a pad is its own business."""

    def run(model: Any, dtype: torch.dtype) -> Tensors:
        found = {}
        for name in c.facts["texts"]:
            mask = c.inputs[f"{name}.mask"]
            result = model(input_ids=c.inputs[name], attention_mask=mask, **options)[0]
            found[name] = result[mask == 1] if result.ndim == 3 else result
        return found

    return run


def encoder(name: str, kind: str, settings: Settings, **options: Any) -> None:
    @case(name)
    def _(c: Case) -> Any:
        model = getattr(transformers, kind)
        c.transformers(model, model.config_class(**SMALL | settings))
        short = -5 if kind == "Qwen2Model" and not options else 5
        lengths = {"batch": [12, short, 9], "wide": [280]}
        padded(c, lengths, settings.get("pad_token_id", 0))
        return encode(c, **options)


encoder("bert", "BertModel", {})
encoder("bert-masked_lm", "BertForMaskedLM", {})
encoder("distilbert", "DistilBertModel", {"hidden_dim": 96})
encoder("xlm_roberta", "XLMRobertaModel", {"pad_token_id": 1})
encoder("xlm_roberta-masked_lm", "XLMRobertaForMaskedLM", {"pad_token_id": 1})
MODERNBERT = {"local_attention": 6, "cls_token_id": 1, "sep_token_id": 2}
encoder("modernbert", "ModernBertForMaskedLM", MODERNBERT)
encoder(
    "debertav2",
    "DebertaV2Model",
    {
        "relative_attention": True,
        "pos_att_type": ["p2c", "c2p"],
        "position_buckets": 32,
        "position_biased_input": False,
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
    },
)
encoder("nomic_bert", "NomicBertModel", {})
QWEN2 = d.rope() | {"num_key_value_heads": 2}
encoder("qwen2-padded", "Qwen2Model", QWEN2)
encoder("qwen2-bidirectional", "Qwen2Model", QWEN2, is_causal=False)
