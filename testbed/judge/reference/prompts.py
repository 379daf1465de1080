"""Tokenizer folders as people have them, and the prompts that Transformers makes with each."""

import json
import tempfile
from pathlib import Path
from typing import Any

from case import CASES
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer

PROMPT = ' Say "é" <b>\n twice. '
TURN = "<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n"
CHAT = (
    "{{ bos_token }}\n{% for m in messages %}\n  " + TURN + "  {% endfor %}\n"
    "{% if add_generation_prompt %}\n<|start|>assistant\n{% endif %}\n"
)
NESTED = "{'b': [1, 2.5, none, true], 'a': {}, 'c': messages}"
TEMPLATES = {
    "plain": CHAT,
    "no tools": "{% if tools is not none %}T{% endif %}{{ tools is defined }}"
    "{% if documents is none and tools is not iterable %}D{% endif %}{{ tools }}",
    "tojson": "{{ " + NESTED + " | tojson }}",
    "tojson, indented": "{{ " + NESTED + " | tojson(indent=2, sort_keys=true) }}",
    "tojson, compact": "{{ messages | tojson(separators=(',', ':'), ensure_ascii=true) }}",
    "strftime_now": "{{ strftime_now('%Y-%m-%d %%') | length }} {{ strftime_now is defined }}",
    "loop controls": "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% endif %}"
    "{% if i == 4 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "generation": "a {%- generation %}\n b{% endgeneration -%} c",
    "Python's methods": "{% set ns = namespace(text=messages[-1]['content'].strip()) %}"
    "{{ ns.text.split('\\n')[0].upper() }}{{ ns.text.startswith(('S', 'x')) }}"
    "{% for k, v in messages[0].items() %}{{ k }}{% endfor %}{{ messages[::-1][0].get('x', 3) }}",
    "special tokens": "{{ bos_token }}{{ eos_token }}{{ pad_token }}{{ unk_token is defined }}",
}


def tokenizer() -> Tokenizer:
    """Of single bytes."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    new = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    new.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    new.add_special_tokens(["<s>", "<|start|>", "<|end|>", "<pad>"])
    new.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 256)])
    return new


def llama2() -> Any:
    pieces = sorted(set(PROMPT + "▁userassistant") - {" "})
    new = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    new.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    new.add_special_tokens(["<s>", "<|start|>", "<|end|>", "<pad>"])
    return json.loads(new.to_str())


def folders() -> dict[str, dict[str, Any]]:
    """The files of each, as text or as JSON. A `tokenizer.json` holds only what it changes."""
    tokens = {"bos_token": "<s>", "eos_token": "<|end|>", "pad_token": "<pad>"}
    tokens["tokenizer_class"] = "PreTrainedTokenizerFast"

    def config(**more: Any) -> dict[str, Any]:
        return {"tokenizer_config.json": tokens | more}

    cut, padded = tokenizer(), tokenizer()
    cut.enable_truncation(16)
    padded.enable_padding(length=99)
    named = [
        {"name": "tool_use", "template": "no"},
        {"name": "default", "template": CHAT},
    ]
    return {name: config(chat_template=text) for name, text in TEMPLATES.items()} | {
        "no template": config(),
        "Llama 2": config(
            chat_template=CHAT, tokenizer_class="LlamaTokenizer", legacy=False
        )
        | {"tokenizer.json": llama2()},
        "a list": config(chat_template=named),
        "a file of its own": config(chat_template="no") | {"chat_template.jinja": CHAT},
        "CRLF": config() | {"chat_template.jinja": CHAT.replace("\n", "\r\n")},
        "CRLF in JSON": config(chat_template=CHAT.replace("\n", "\r\n")),
        "tokens in their own file": {
            "tokenizer_config.json": {
                "chat_template": CHAT,
                "tokenizer_class": "PreTrainedTokenizerFast",
            },
            "special_tokens_map.json": {"bos_token": {"content": "<s>"}},
        },
        "truncation": config(chat_template=CHAT)
        | {"tokenizer.json": {"truncation": json.loads(cut.to_str())["truncation"]}},
        "padding": config(chat_template=CHAT)
        | {"tokenizer.json": {"padding": json.loads(padded.to_str())["padding"]}},
    }


def ids(files: dict[str, Any], base: dict[str, Any]) -> list[int]:
    files = files | {"tokenizer.json": base | files.get("tokenizer.json", {})}
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            text = content if isinstance(content, str) else json.dumps(content)
            Path(folder, name).write_bytes(text.encode())
        loaded = AutoTokenizer.from_pretrained(folder)
    if loaded.chat_template is None:
        return list(loaded(PROMPT).input_ids)
    turn = [{"role": "user", "content": PROMPT}]
    return list(loaded.apply_chat_template(turn, add_generation_prompt=True).input_ids)


def write(folder: Path) -> None:
    base = json.loads(tokenizer().to_str())
    cases = {name: [files, ids(files, base)] for name, files in folders().items()}
    stored = {"prompt": PROMPT, "tokenizer": base, "cases": cases}
    (folder.parent / "prompts.json").write_text(json.dumps(stored) + "\n")


CASES["prompts"] = write
