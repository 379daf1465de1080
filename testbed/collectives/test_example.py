"""`llama_multiprocess` as a user starts it, with real weights. `make test-rccl` runs these."""

import json
import os
import subprocess

import transformers

# It has three KV heads.
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The capital of France is"
TOKENS = 6


def example(shards):
    command = json.loads(os.environ["LLAMA_MULTIPROCESS"])
    command += ["--model-id", MODEL, "--num-shards", str(shards), "--prompt", PROMPT]
    command += ["--dtype", "f32", "--temperature", "0", "--sample-len", str(TOKENS)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_three_gpus_write_what_transformers_does():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    ids = tokenizer(PROMPT, return_tensors="pt").input_ids
    tokens = model.generate(ids, max_new_tokens=TOKENS, do_sample=False)
    expected = tokenizer.decode(tokens[0, ids.shape[1] :])
    result = example(3)
    assert result.returncode == 0, result.stderr
    assert "Paris" in expected and expected in result.stdout, result.stdout


def test_shards_that_do_not_fit_the_model_are_refused():
    result = example(2)
    assert result.returncode == 1
    assert "2 shards do not divide 3 KV heads" in result.stderr
