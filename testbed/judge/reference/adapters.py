"""LoRA under PEFT and PyTorch: each step's loss, from a start that `tests/finetune` draws too."""

import json
import math
import tempfile
from pathlib import Path
from typing import Any

import gguf
import peft
import torch
import transformers as t
from case import CASES, Case
from real import SMOLLM2, TEXT
from safetensors.torch import load_file
from seeded import Seeded, tokens

# Tokens, and for each whether its prediction counts.
Example = dict[str, list[Any]]

RANK, ALPHA, LEARNING_RATE, WEIGHT_DECAY, CLIP = 4, 12, 1e-3, 0.1, 1.0
IGNORED = -100
# SmolLM2's template with the assistant's turns marked, so that Transformers can find them.
MARKED = (
    "{% for m in messages %}<|im_start|>{{ m.role + '\n' }}{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content + '<|im_end|>\n' }}{% endgeneration %}"
    "{% else %}{{ m.content + '<|im_end|>\n' }}{% endif %}{% endfor %}"
)


def chat(*turns: str) -> dict[str, Any]:
    roles = ["system"] + ["user", "assistant"] * len(turns)
    turns = ("Be brief.", *turns)
    return {"messages": [{"role": r, "content": c} for r, c in zip(roles, turns)]}


# Two for each step, and the last two are held out.
RECORDS = [
    chat("Name a red fruit.", "Aye, a cherry, captain."),
    {"text": TEXT},
    chat("Is snow warm?", "Nay, captain.", "Et le café ?", "Aye, très chaud, captain."),
    chat("What is 12 + 30?", "Aye, 42, captain."),
    chat("Where is Rome?", "Aye, in Italy, captain."),
    chat("Can fish fly?", "Nay, they swim, captain."),
    chat("Name a bird.", "Aye, a gull, captain."),
    chat("Is the sea dry?", "Nay, it is wet, captain."),
    chat("Name a metal.", "Aye, copper, captain."),
    chat("Is the Moon a star?", "Nay, it is a rock, captain."),
]


def example(tokenizer: Any, record: dict[str, Any]) -> Example:
    if "text" in record:
        ids = tokenizer(record["text"]).input_ids + [tokenizer.eos_token_id]
        return {"tokens": ids, "counted": [at > 0 for at in range(len(ids))]}
    marked = tokenizer.apply_chat_template(
        record["messages"], chat_template=MARKED, return_assistant_tokens_mask=True
    )
    assert (
        marked.input_ids == tokenizer.apply_chat_template(record["messages"]).input_ids
    )
    return {
        "tokens": marked.input_ids,
        "counted": [bool(m) for m in marked.assistant_masks],
    }


def loss_of(model: Any, examples: list[Example]) -> Any:
    shape = (len(examples), max(len(one["tokens"]) for one in examples))
    ids, mask = torch.ones(shape).long(), torch.zeros(shape).long()
    labels = torch.full(shape, IGNORED)
    for row, one in enumerate(examples):
        own = torch.tensor(one["tokens"])
        ids[row, : len(own)], mask[row, : len(own)] = own, 1
        labels[row, : len(own)] = own.where(torch.tensor(one["counted"]), IGNORED)
    return model(input_ids=ids, attention_mask=mask, labels=labels).loss


def adapted(base: Any, b_spread: float, **options: Any) -> Any:
    options = {"target_modules": "all-linear"} | options
    config = peft.LoraConfig(r=RANK, lora_alpha=ALPHA, task_type="CAUSAL_LM", **options)
    model = peft.get_peft_model(base, config)
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            name = name.removeprefix("base_model.model.").removesuffix(
                ".default.weight"
            )
            spread = b_spread if name.endswith("B") else 1 / math.sqrt(weight.shape[1])
            weight.data = Seeded().draw(name, weight.shape, 0, spread)
    return model


def train(model: Any, examples: list[Example]) -> dict[str, Any]:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    held_out, losses, norms = [loss_of(model, examples[-2:]).item()], [], []
    for start in range(0, len(examples) - 2, 2):
        optimizer.zero_grad()
        loss = loss_of(model, examples[start : start + 2])
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(weights, CLIP).item())
        optimizer.step()
    held_out.append(loss_of(model, examples[-2:]).item())
    return {
        "examples": examples,
        "losses": losses,
        "norms": norms,
        "held_out": held_out,
    }


def quantize(model: Any) -> Any:
    """Gives each matrix the values that it has in Q4_0."""
    kind = gguf.GGMLQuantizationType.Q4_0
    for weight in model.parameters():
        if weight.dim() == 2:
            blocks = gguf.quantize(weight.data.numpy(), kind)
            weight.data = torch.from_numpy(gguf.dequantize(blocks, kind))
    return model


def saved(base: Any, ids: list[int], **options: Any) -> dict[str, Any]:
    """What PEFT writes for an adapter with these options, and the logits that it gives."""
    model = adapted(base, 0.25, **options)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        config = json.loads(Path(folder, "adapter_config.json").read_text())
        weights = load_file(Path(folder, "adapter_model.safetensors"))
    if isinstance(config["target_modules"], list):
        config["target_modules"].sort()
    return {
        "config": config | {"base_model_name_or_path": "tiny"},
        "shapes": {name: list(weight.shape) for name, weight in weights.items()},
        "logits": model(torch.tensor([ids])).logits[0, -3:].tolist(),
    }


def tiny() -> dict[str, Any]:
    c, vocabulary = Case("adapters", "llama"), 24
    scaling = {
        "rope_type": "llama3",
        "rope_theta": 50.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 16,
    }
    config = t.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=48,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=64,
        rope_parameters=scaling,
    )
    c.transformers(t.LlamaForCausalLM, config)
    examples: list[Example] = [
        {
            "tokens": tokens(f"example.{index}", [length], vocabulary).tolist(),
            "counted": [at > index % 3 for at in range(length)],
        }
        for index, length in enumerate([14, 6, 7, 11, 9, 9, 5, 12])
    ]
    kinds: dict[str, dict[str, Any]] = {
        "all": {},
        "default targets": {"target_modules": None},
        "rsLoRA": {"target_modules": ["k_proj", "down_proj"], "use_rslora": True},
        "one layer": {"target_modules": ["q_proj"], "layers_to_transform": [1]},
        "pattern": {"target_modules": r".*\.0\.mlp\..*_proj"},
    }
    ids = examples[0]["tokens"]
    return {
        "config": c.facts["config"],
        "weights": c.seeded.recipes,
        "training": train(adapted(c.load(torch.float32), 0.25), examples),
        "adapters": {
            name: saved(c.load(torch.float32), ids, **options)
            for name, options in kinds.items()
        },
    }


def write(folder: Path) -> None:
    # This class keeps to `tokenizer.json`. SmolLM2's own class drops its split of digits.
    tokenizer = t.PreTrainedTokenizerFast.from_pretrained(SMOLLM2)
    examples = [example(tokenizer, record) for record in RECORDS]

    def smollm2() -> Any:
        return t.LlamaForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)

    stored = {
        "tiny": tiny(),
        "records": RECORDS,
        "lora": train(adapted(smollm2(), 0), examples),
        "qlora": train(adapted(quantize(smollm2()), 0), examples),
    }
    (folder.parent / "adapters.json").write_text(json.dumps(stored) + "\n")


CASES["adapters"] = write
