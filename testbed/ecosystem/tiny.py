"""Small models of Transformers, saved with tokenizers and chat templates of their families' kinds."""

import functools
import io
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import transformers
from programs import CHECKOUT

SCRATCH = tempfile.TemporaryDirectory()
QUESTION, ANSWER = "The work is", " the work of the owner of the work, and of no other."
TAGS = [
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<eos>",
    "<start_of_turn>",
    "<end_of_turn>",
    "<|end|>",
]


def template(start: str, end: str, first: str = "") -> str:
    turn = start + "{{ m.role }}\n{{ m.content }}" + end + "{{ '\n' }}"
    answer = "{% if add_generation_prompt %}" + start + "assistant\n{% endif %}"
    return first + "{% for m in messages %}" + turn + "{% endfor %}" + answer


def corpus() -> list[str]:
    return (CHECKOUT / "LICENSE-APACHE").read_text().splitlines()


@functools.cache
def pieces() -> bytes:
    """A SentencePiece model with Llama 2's settings."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus()),
        model_writer=model,
        model_type="bpe",
        vocab_size=700,
        byte_fallback=True,
        split_digits=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    return model.getvalue()


def tokenizer_of(family: str) -> Any:
    if family not in ("Mistral", "Gemma3", "Phi3"):
        new = transformers.Qwen2Tokenizer().train_new_from_iterator(
            [corpus()], 700, show_progress=False
        )
        new.chat_template = template("<|im_start|>", "<|im_end|>")
    else:
        folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
        (folder / "tokenizer.model").write_bytes(pieces())
        new = transformers.LlamaTokenizer.from_pretrained(folder)
        new.chat_template = template("<start_of_turn>", "<end_of_turn>", "<s>")
    new.add_special_tokens({"additional_special_tokens": TAGS})
    return new


ROPE = {"rope_type": "default", "rope_theta": 500.0}
SETTINGS: dict[str, dict[str, Any]] = {
    "Mistral": {"sliding_window": None, "head_dim": 32},
    "Qwen3": {"head_dim": 32, "tie_word_embeddings": True},
    "Qwen3Moe": {
        "head_dim": 32,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 256,
        "norm_topk_prob": True,
    },
    "Gemma3": {
        "head_dim": 32,
        "query_pre_attn_scalar": 32,
        "sliding_window": 8,
        "layer_types": ["sliding_attention", "full_attention"],
        "rope_parameters": {
            "sliding_attention": ROPE,
            "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e4},
        },
    },
    "Starcoder2": {"sliding_window": 64},
    "Helium": {"head_dim": 64},
}


def new_model(family: str, vocabulary: int, **more: Any) -> Any:
    torch.manual_seed(0)
    settings = {
        "vocab_size": -(-vocabulary // 32) * 32,
        "hidden_size": 256,
        "intermediate_size": 512,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 256,
        "rope_parameters": ROPE,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "pad_token_id": 0,
    }
    kind = getattr(transformers, f"{family}ForCausalLM")
    return kind(kind.config_class(**settings | SETTINGS.get(family, {}) | more))


def saved(model: Any, tokenizer: Any) -> Path:
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@functools.cache
def random(family: str) -> tuple[Path, Any, Any]:
    """Any error soon changes its greedy text, which is made of whole words."""
    tokenizer = tokenizer_of(family)
    model = new_model(family, len(tokenizer), initializer_range=0.08).eval()
    is_word = torch.zeros(model.config.vocab_size, dtype=torch.bool)
    for text, index in tokenizer.get_vocab().items():
        is_word[index] = text[0] in "Ġ▁" and text[1:].isalpha() and text[1:].isascii()
    with torch.no_grad():
        model.lm_head.weight[~is_word] *= 0.1
        for weight in model.parameters():
            if weight.dim() == 1:
                weight += 0.2 * torch.randn_like(weight)
    return saved(model, tokenizer), model, tokenizer


@functools.cache
def trained(family: str) -> Path:
    """It has learnt to go on from QUESTION with ANSWER, so surely that rounding changes nothing."""
    tokenizer = tokenizer_of(family)
    plain = {"rope_parameters": {"sliding_attention": ROPE, "full_attention": ROPE}}
    model = new_model(family, len(tokenizer), **(plain if family == "Gemma3" else {}))
    turns = [
        QUESTION,
        f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n",
        f"<start_of_turn> user\n{QUESTION}<end_of_turn>\n<start_of_turn> model\n",
    ]
    answer = tokenizer(ANSWER * 2, add_special_tokens=False).input_ids
    texts = [torch.tensor([tokenizer(turn).input_ids + answer]) for turn in turns]
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for _ in range(60):
        optimizer.zero_grad()
        for ids in texts:
            model(ids, labels=ids).loss.backward()
        optimizer.step()
    return saved(model, tokenizer)
