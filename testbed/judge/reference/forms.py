"""Writes SmolLM2 in the forms that people have it in, with what Transformers answers.

The files are too large to store, so `make test-models` has them written to the folder that is
this program's argument.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import torch
import transformers
from real import SMOLLM2

PROMPT = "Explain what a GPU is."
# Each with the name that llama.cpp gives to its way of splitting text.
VOCABULARIES = {
    SMOLLM2: "smollm",
    "HuggingFaceTB/SmolLM3-3B": "llama-bpe",
    "openai-community/gpt2": "gpt-2",
}
TEXTS = [
    PROMPT,
    " In 2024, I'VE paid $1234567.89 -- they're  right.\n\n\tdef f(x):\r\n    return x**2  ",
    "Cafe\u0301 café Việt Nam nghiệp 東京 Привет 🙂🙂 ½ ٣٤٥ x²",
]


def add_vocabulary(writer: Any, tokenizer: Any, kind: str) -> None:
    ids = tokenizer.get_vocab()
    tokens = sorted(ids, key=ids.get)
    types = [gguf.TokenType.NORMAL] * len(tokens)
    for index, added in tokenizer.added_tokens_decoder.items():
        types[index] = (
            gguf.TokenType.CONTROL if added.special else gguf.TokenType.USER_DEFINED
        )
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(kind)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_token_merges([" ".join(pair) for pair in merges])
    if tokenizer.chat_template:
        writer.add_eos_token_id(tokenizer.eos_token_id)
        writer.add_chat_template(tokenizer.chat_template)


def add_model(writer: Any, model: Any) -> None:
    config = model.config
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    # The output matrix is tied, so it is not among these.
    for name, weight in model.named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            halves = weight.unflatten(0, (-1, 2, config.head_dim // 2))
            weight = halves.transpose(1, 2).flatten(0, 2)
        values = weight.half() if weight.dim() == 2 else weight
        writer.add_tensor(
            names.get_name(name, try_suffixes=(".weight",)), values.numpy()
        )


def finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def turn(tokenizer: Any, text: str) -> list[int]:
    messages = [{"role": "user", "content": text}]
    return list(
        tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
    )


def main(folder: Path) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        SMOLLM2, dtype=torch.float32
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    model.save_pretrained(folder / "saved", max_shard_size="300MB")
    tokenizer.save_pretrained(folder / "saved")
    for name, most in [("whole", 0), ("split", 100)]:
        writer = gguf.GGUFWriter(
            folder / f"{name}.gguf", "llama", split_max_tensors=most
        )
        add_vocabulary(writer, tokenizer, VOCABULARIES[SMOLLM2])
        add_model(writer, model)
        finish(writer)
    prompt = turn(tokenizer, PROMPT)
    tokens = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=48)
    new = tokens[0, len(prompt) :]
    texts = [
        tokenizer.decode(new[:count], skip_special_tokens=True) for count in range(49)
    ]

    vocabularies = {}
    for name, kind in VOCABULARIES.items():
        # This class keeps to `tokenizer.json`. SmolLM2's own class drops its split of digits.
        own = transformers.PreTrainedTokenizerFast.from_pretrained(name)
        writer = gguf.GGUFWriter(folder / f"{kind}.gguf", "llama")
        add_vocabulary(writer, own, kind)
        finish(writer)
        vocabularies[kind] = {
            text: turn(own, text) if own.chat_template else own(text).input_ids
            for text in TEXTS
        }
    answers = {"prompt": PROMPT, "texts": texts, "vocabularies": vocabularies}
    (folder / "answers.json").write_text(json.dumps(answers))


main(Path(sys.argv[1]))
