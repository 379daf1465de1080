"""Candle's examples, each in its default dtype. `make test-examples` runs these."""

import re
import struct

import numpy as np
import PIL.Image
import pytest
import tiny
import torch
from huggingface_hub import hf_hub_download
from programs import MINILM, SMOLLM2, TARGET, candle_rocm, on_gpu, run, words

RESNET = "timm/resnet18.a1_in1k"


def example(name, *arguments, place=on_gpu):
    run(*words("ECOSYSTEM_BUILD_EXAMPLE"), "--example", name)
    return place(TARGET / "release/examples" / name, *arguments).stdout


def assert_as_on_the_cpu(name, pattern, tolerance, *arguments):
    """`pattern` finds results, each with a label and a number."""
    gpu = re.findall(pattern, example(name, *arguments))
    cpu = re.findall(pattern, example(name, *arguments, "--cpu", place=run))
    assert gpu and [label for label, _ in gpu] == [label for label, _ in cpu]
    numbers = [[float(number) for _, number in found] for found in (gpu, cpu)]
    np.testing.assert_allclose(*numbers, atol=tolerance)


def hub(name):
    return ["--model-id", name, "--revision", "main"]


def test_bert():
    assert_as_on_the_cpu("bert", r"(score): (\S+)", 0.011, *hub(MINILM))


def test_splade():
    options = [*hub("google-bert/bert-base-uncased"), "--prompt", "A cat."]
    assert_as_on_the_cpu("splade", r"(, )(\d+\.\d+(?:e-\d+)?)", 1e-3, *options)


def test_distilbert():
    options = ["--model", "distilbertformaskedlm", "--prompt", "Paris is in [MASK]."]
    printed = example(
        "distilbert", *hub("distilbert/distilbert-base-uncased"), *options
    )
    assert re.search(r"1: france", printed)


def test_t5():
    options = ["--decode", "--temperature", 0, "--prompt"]
    prompt = "translate English to German: Good morning."
    assert "Guten Morgen." in example(
        "t5", *hub("google-t5/t5-small"), *options, prompt
    )


FRANCE = ["--sample-len", 3, "--temperature", 0, "--prompt", "The capital of France is"]


def test_llama():
    which = ["--which", "SmoLM2-135M-Instruct"]
    assert "is Paris" in example("llama", *hub(SMOLLM2), *which, *FRANCE)


def test_quantized(tmp_path):
    candle_rocm("gguf", SMOLLM2, "--output", tmp_path / "model.gguf")
    files = ["--model", tmp_path / "model.gguf", "--which", "SmoLM2-360M-Instruct"]
    files += ["--tokenizer", hf_hub_download(SMOLLM2, "tokenizer.json")]
    assert "is Paris" in example("quantized", *files, *FRANCE)


def test_whisper(tmp_path):
    run("espeak-ng", "-s", 140, "-w", tmp_path / "speech.wav", "Thank you very much.")
    run("sox", tmp_path / "speech.wav", "-r", 16000, tmp_path / "clip.wav")
    options = ["--model", "tiny", "--language", "en", "--input", tmp_path / "clip.wav"]
    printed = example("whisper", *hub("openai/whisper-tiny"), *options)
    assert "thank you very much" in printed.lower()


def test_custom_ops():
    def numbers(printed):
        return [float(number) for number in re.findall(r"-?\d+\.\d+", printed)]

    cpu = numbers(example("custom-ops", "--cpu", place=run))
    assert len(cpu) == 14
    np.testing.assert_allclose(numbers(example("custom-ops")), cpu, atol=2e-4)


@pytest.fixture
def picture(tmp_path):
    y, x = np.mgrid[:224, :224]
    squares = (x // 28 + y // 28) % 2 * 255
    PIL.Image.fromarray(np.uint8([squares, squares, y]).transpose(1, 2, 0)).save(
        tmp_path / "a.png"
    )
    return tmp_path / "a.png"


CLASSES = r"(?m)^(\w.*?) *: (\d+\.\d+)%"


def test_vit(picture):
    assert_as_on_the_cpu("vit", CLASSES, 0.011, "--image", picture)


def test_resnet(picture):
    weights = hf_hub_download(RESNET, "model.safetensors")
    assert_as_on_the_cpu(
        "resnet", CLASSES, 0.011, "--image", picture, "--model", weights
    )


def test_onnx(picture, tmp_path):
    torch.manual_seed(0)
    layers = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 3, stride=2),
        torch.nn.ReLU(),
        torch.nn.MaxPool2d(8),
        torch.nn.Flatten(),
        torch.nn.Linear(8 * 13 * 13, 1000),
    )
    torch.nn.init.normal_(layers[-1].weight, std=0.1)
    file = tmp_path / "model.onnx"
    torch.onnx.export(layers, (torch.zeros(1, 3, 224, 224),), file, dynamo=False)
    assert_as_on_the_cpu("onnx", CLASSES, 0.011, "--image", picture, "--model", file)


def test_mnist_training(tmp_path):
    random = np.random.default_rng(0)
    shapes = random.integers(200, size=(10, 784))
    for part, count in [("train", 200), ("t10k", 50)]:
        labels = random.integers(10, size=count)
        images = shapes[labels] + random.integers(56, size=(count, 784))
        header = struct.pack(">4I", 2051, count, 28, 28)
        (tmp_path / f"{part}-images-idx3-ubyte").write_bytes(
            header + np.uint8(images).tobytes()
        )
        header = struct.pack(">2I", 2049, count)
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(
            header + np.uint8(labels).tobytes()
        )
    printed = example(
        "mnist-training", "mlp", "--epochs", 40, "--local-mnist", tmp_path
    )
    assert printed.splitlines()[-1].endswith("100.00%")


LEARNT = [
    "--prompt",
    tiny.QUESTION,
    "--sample-len",
    20,
    "--temperature",
    0,
    "--repeat-penalty",
    1,
]
FILES = "--config-file {0}/config.json --tokenizer-file {0}/tokenizer.json --weight-files {0}/model.safetensors"


@pytest.mark.parametrize(
    ("name", "family", "options"),
    [
        ("qwen", "Qwen2", "--weight-path {0} --model 2-0.5b"),
        ("qwen", "Qwen3Moe", "--weight-path {0} --model 3-moe-a3b --no-chat-template"),
        ("mistral", "Mistral", FILES),
        ("gemma", "Gemma3", FILES + " --which 3-1b"),
        ("starcoder2", "Starcoder2", FILES),
        (
            "helium",
            "Helium",
            re.sub("-files?", "", FILES.replace("weight-", "weights-"))
            + " --which v1-preview",
        ),
    ],
)
def test_a_tiny_decoder(name, family, options):
    options = options.format(tiny.trained(family)).split()
    assert tiny.ANSWER.strip() in example(name, *options, *LEARNT)


@pytest.mark.parametrize(
    ("name", "family", "options"),
    [
        ("quantized-qwen2-instruct", "Qwen2", []),
        ("quantized-qwen3", "Qwen3", []),
        ("quantized-qwen3-moe", "Qwen3Moe", []),
        ("quantized-gemma", "Gemma3", []),
        ("quantized-phi", "Phi3", ["--which", "phi-3"]),
    ],
)
def test_a_tiny_quantized_decoder(name, family, options, tmp_path):
    folder, file = tiny.trained(family), tmp_path / "model.gguf"
    candle_rocm("gguf", folder, "--type", "q4_k_m", "--output", file)
    files = ["--model", file, "--tokenizer", folder / "tokenizer.json"]
    assert tiny.ANSWER.strip() in example(name, *files, *options, *LEARNT)
