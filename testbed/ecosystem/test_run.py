"""`candle-rocm run` and `gguf` on each architecture, beside Transformers and llama.cpp."""

import functools

import gguf
import pytest
import tiny
import torch
import transformers
from programs import SMOLLM2, candle_rocm, llama_cpp, tool

FAMILIES = ["Llama", "Mistral", "Qwen2", "Qwen3", "Qwen3Moe", "Gemma3", "Phi3"]
TOKENS = 8


def greedy(model, tokenizer, messages):
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    tokens = model.generate(**prompt, do_sample=False, max_new_tokens=TOKENS)
    return tokenizer.decode(
        tokens[0, prompt.input_ids.shape[1] :], skip_special_tokens=True
    )


@functools.cache
def converted(source, kind):
    file = f"{tiny.SCRATCH.name}/{abs(hash(source))}-{kind}.gguf"
    candle_rocm("gguf", source, "--type", kind, "--output", file)
    return file


def types(file):
    return {one.name: one.tensor_type for one in gguf.GGUFReader(file).tensors}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_chat_has_transformers_answers(family):
    folder, model, tokenizer = tiny.random(family)
    messages = [{"role": "system", "content": "Be brief."}]
    questions = ["What is a work?", "And who owns it?", "Why?"]
    for question in questions:
        messages.append({"role": "user", "content": question})
        answer = greedy(model, tokenizer, messages)
        messages.append({"role": "assistant", "content": answer})
    expected = "".join(turn["content"] + "\n" for turn in messages[2::2])
    options = ["--chat", "--system", "Be brief.", "--tokens", TOKENS]
    for source in [folder, converted(folder, "f32")]:
        printed = candle_rocm("run", source, *options, input="\n".join(questions))
        assert printed == expected


@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpp_gives_transformers_text_from_our_file(family):
    folder, model, tokenizer = tiny.random(family)
    prompt = "You may add Your own copyright statement to Your modifications and may"
    ids = torch.tensor([tokenizer(prompt).input_ids])
    tokens = model.generate(ids, do_sample=False, max_new_tokens=TOKENS)
    expected = tokenizer.decode(tokens[0, ids.shape[1] :]).strip()
    assert llama_cpp(converted(folder, "f32"), prompt, TOKENS) == expected


@pytest.mark.parametrize("kind", ["Q4_K_M", "Q4_K_S", "Q5_K_M", "Q5_K_S"])
@pytest.mark.parametrize("family", ["SmolLM2", "Qwen3Moe", "Phi3"])
def test_a_mix_has_llama_cpps_types(family, kind, tmp_path):
    source = SMOLLM2 if family == "SmolLM2" else tiny.random(family)[0]
    tool("llama-quantize", converted(source, "bf16"), tmp_path / "theirs.gguf", kind)
    assert types(converted(source, kind)) == types(tmp_path / "theirs.gguf")


FRANCE = "What is the capital of France?"


@pytest.mark.parametrize("kind", ["bf16", "Q4_K_M"])
def test_llama_cpp_and_we_answer_alike_from_our_smollm2(kind):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": FRANCE}],
        add_generation_prompt=True,
        tokenize=False,
    )
    file = converted(SMOLLM2, kind)
    ours = candle_rocm("run", file, "--prompt", FRANCE, "--tokens", 6).strip()
    assert ours == llama_cpp(file, prompt, 6) == "The capital of France is Paris"


@pytest.mark.parametrize("kind", ["IQ4_NL", "IQ4_XS"])
def test_smollm2_as_llama_cpp_quantizes_it(kind, tmp_path):
    file = tmp_path / "theirs.gguf"
    tool("llama-quantize", converted(SMOLLM2, "bf16"), file, kind)
    assert gguf.GGMLQuantizationType[kind] in types(file).values()
    for place in [[], ["--cpu"]]:
        printed = candle_rocm("run", file, "--prompt", FRANCE, "--tokens", 6, *place)
        assert printed == "The capital of France is Paris\n"


def test_experts_as_llama_cpp_puts_them_in_mxfp4(tmp_path):
    file = tmp_path / "theirs.gguf"
    tool(
        "llama-quantize", converted(tiny.trained("Qwen3Moe"), "f32"), file, "MXFP4_MOE"
    )
    assert types(file)["blk.0.ffn_up_exps.weight"] == gguf.GGMLQuantizationType.MXFP4
    for place in [[], ["--cpu"]]:
        printed = candle_rocm("run", file, "--prompt", tiny.QUESTION, "-n", 20, *place)
        assert printed.startswith(tiny.ANSWER)
