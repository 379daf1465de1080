"""The tokenizers inside GGUF files, beside SentencePiece and llama.cpp."""

import json

import gguf
import pytest
import sentencepiece
import tiny
import transformers
from programs import SMOLLM2, TARGET, run, tool

TEXTS = [
    "Licensed under the Apache License",
    " In 2024, I'VE paid $1234567.89 -- they're  right.\n\n\tdef f(x):\r\n    return x**2  ",
    "camelCase HTTPServer's a:/\n/b café Việt Nam 東京 Привет 🙂🙂 ½ ٣٤٥ x²",
]


def ours(file, texts):
    return json.loads(run(TARGET / "debug/tokenize", file, *texts).stdout)["values"]


def llama_cpps(file, text):
    options = ["--stdin", "--ids", "--no-escape", "--log-disable"]
    return json.loads(tool("llama-tokenize", "-m", file, *options, input=text))


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


@pytest.mark.parametrize("family", ["llama", "gemma3", "phi3"])
def test_sentencepiece(family, tmp_path):
    model = sentencepiece.SentencePieceProcessor(model_proto=tiny.pieces())
    ids = range(model.vocab_size())
    kinds = {2: model.is_unknown, 3: model.is_control, 6: model.is_byte}
    types = [next((kind for kind, has in kinds.items() if has(i)), 1) for i in ids]
    file = tmp_path / "vocabulary.gguf"
    writer = gguf.GGUFWriter(file, family)
    writer.add_name(family)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*map(model.id_to_piece, ids), "<|endoftext|>", "<|user|>"])
    writer.add_token_scores([*map(model.get_score, ids), 0.0, 0.0])
    writer.add_token_types([*types, 3, 3])
    writer.add_bos_token_id(model.bos_id())
    if family == "gemma3":
        writer.add_add_space_prefix(False)
    finish(writer)
    for text, found in zip(TEXTS, ours(file, TEXTS), strict=True):
        assert found["text"] == text
        if family != "gemma3":
            assert found["tokens"] == model.encode(text, add_bos=True)
    texts = [*TEXTS, "<|user|>\n the work<|endoftext|> of<|user|>it"]
    for text, found in zip(texts, ours(file, texts), strict=True):
        assert found["tokens"] == llama_cpps(file, text)


@pytest.mark.parametrize("split", ["tekken", "gpt-4o", "llama-bpe", "qwen2"])
def test_byte_level_splits(split, tmp_path):
    source = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    model = json.loads(source.backend_tokenizer.to_str())["model"]
    file = tmp_path / "vocabulary.gguf"
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(split)
    writer.add_token_list(sorted(model["vocab"], key=model["vocab"].get))
    writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
    writer.add_bos_token_id(source.bos_token_id)
    finish(writer)
    for text, found in zip(TEXTS, ours(file, TEXTS), strict=True):
        assert found["tokens"] == llama_cpps(file, text)


@pytest.mark.parametrize("family", ["SmolLM2", "Qwen2", "Mistral"])
def test_llama_cpp_gets_the_models_own_tokens_from_our_file(family, tmp_path):
    source = SMOLLM2 if family == "SmolLM2" else tiny.random(family)[0]
    file = tmp_path / "model.gguf"
    run(TARGET / "release/candle-rocm", "gguf", source, "--output", file)
    own = transformers.PreTrainedTokenizerFast.from_pretrained(source)
    # SentencePiece puts a space before one that starts a text, and Transformers does not.
    for text in map(str.lstrip, TEXTS):
        assert llama_cpps(file, text) == own(text).input_ids
