"""Crates from crates.io, unedited, and the programs that the docs show."""

import json
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download
from programs import (
    CHECKOUT,
    MINILM,
    SMOLLM2,
    TARGET,
    on_both,
    on_gpu,
    run,
    tool,
    words,
)

CLIENTS = CHECKOUT / "testbed/ecosystem/clients"
QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin has 3.7 million inhabitants, and is Germany's largest city.",
    "I like tea.",
]


def folder_of(name):
    return snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])


def test_fastembed(monkeypatch):
    # Its own downloads ignore the system's certificates, so it is given a cache that is filled.
    cache = Path(folder_of(MINILM)).parents[2]
    monkeypatch.setenv("FASTEMBED_CACHE_DIR", str(cache))
    monkeypatch.delenv("HF_HOME", raising=False)
    gpu, cpu = on_both("with_fastembed", MINILM, QUERY, *TEXTS)
    assert np.shape(gpu) == (3, 384)
    np.testing.assert_allclose(np.linalg.norm(gpu, axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(gpu, cpu, atol=1e-5)


def test_candle_mi():
    gpu, cpu = on_both("with_candle_mi", SMOLLM2, "The capital of France is")
    np.testing.assert_allclose(gpu, cpu, atol=1e-3)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    assert tokenizer.decode(np.argmax(gpu)) == " Paris"


def test_the_worker_pages_search():
    source = (CLIENTS / "src/bin/search.rs").read_text()
    assert source in (CHECKOUT / "docs/worker.md").read_text()
    embedder, reranker = map(folder_of, [MINILM, "cross-encoder/ms-marco-MiniLM-L6-v2"])
    printed = on_gpu(TARGET / "debug/search", embedder, reranker, QUERY, *TEXTS).stdout
    found = [[float(n) for n in line.split()[:2]] for line in printed.splitlines()]

    def output(kind, folder, *texts):
        tokens = transformers.AutoTokenizer.from_pretrained(folder)(
            *texts, return_tensors="pt"
        )
        with torch.no_grad():
            return kind.from_pretrained(folder)(**tokens)[0][0]

    def mean(text):
        return output(transformers.AutoModel, embedder, text).mean(0)

    classifier = transformers.AutoModelForSequenceClassification
    for text, (cosine, score) in zip(TEXTS, found, strict=True):
        assert abs(cosine - torch.cosine_similarity(mean(QUERY), mean(text), 0)) < 3e-3
        assert abs(score - output(classifier, reranker, QUERY, text)) < 3e-2


def test_rocm_rs():
    simulator = words("ECOSYSTEM_SIMULATOR_7")
    # Its bindgen needs the headers of libraries that the testbed lacks, so its own bindings serve.
    link = '-L "${ROCM_PATH:-/opt/rocm}/lib" -l amdhip64 -l rocblas -Clink-arg=-Wl,--allow-shlib-undefined'
    build = f'cargo rustc --locked --features rocm-rs --bin with_rocm_rs --target-dir "$0" -- {link}'
    shell = [word for word in simulator if word != "--loader"] + ["sh", "-c", build]
    run(*shell, TARGET, cwd=CLIENTS, env={"SKIP_BINDGEN": "1"})
    printed = json.loads(run(*simulator, TARGET / "debug/with_rocm_rs").stdout)
    assert printed["launches"] > 0 and printed["values"] == [11, 41, 91]


def test_docker_compose_accepts_our_file():
    options = ["config", "--format=json"]
    printed = tool("docker-compose", *options, cwd=CHECKOUT, env={"RENDER_GID": "109"})
    service = json.loads(printed)["services"]["candle-rocm"]
    assert [device["source"] for device in service["devices"]] == [
        "/dev/kfd",
        "/dev/dri",
    ]
    assert "109" in service["group_add"]
