"""Published checkpoints. Their settings are read from their own files."""

from typing import Any

import encoders
import seq2seq
import timm
import torch
import transformers as t
import vision
from case import Case, Tensors, case

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (
    "The lighthouse stood at the end of a narrow road, and every evening its keeper"
    " climbed the 112 steps to light the lamp."
)


def published(c: Case, kind: Any, name: str) -> Any:
    c.pretrained(kind, lambda: name)
    c.facts["hub"] = name
    return t.AutoTokenizer.from_pretrained(name)


def encoder(module: str, kind: Any, name: str) -> None:
    @case(f"real-{name.split('/')[1]}", module)
    def _(c: Case) -> Any:
        tokenizer = published(c, kind, name)
        batch = tokenizer([TEXT[:50], TEXT[:14]], padding=True, return_tensors="pt")
        c.ids("batch", batch.input_ids)
        c.ids("batch.mask", batch.attention_mask)
        c.facts["texts"] = ["batch"]
        return encoders.encode(c)


encoder("bert", t.BertModel, "sentence-transformers/all-MiniLM-L6-v2")
encoder("distilbert", t.DistilBertModel, "distilbert/distilbert-base-uncased")
encoder("xlm_roberta", t.RobertaModel, "FacebookAI/roberta-base")


def t5(name: str) -> None:
    @case(f"real-{name.split('/')[1]}", "t5")
    def _(c: Case) -> Any:
        tokenizer = published(c, t.T5ForConditionalGeneration, name)
        prompt = tokenizer(f"translate English to German: {TEXT[:50]}").input_ids
        source = c.ids("source", torch.tensor([prompt]))
        return seq2seq.decode(c, source, [9, 7, 1, 1], tokenizer.vocab_size)


t5("google-t5/t5-small")
t5("google/flan-t5-small")


@case("real-whisper-tiny", "whisper")
def whisper(c: Case) -> Any:
    published(c, t.WhisperForConditionalGeneration, "openai/whisper-tiny")
    load, places = c.load, 50

    def for_one_second(dtype: torch.dtype) -> Any:
        """Transformers takes only as many frames as it has positions."""
        model = load(dtype)
        encoder = model.model.encoder
        table = encoder.embed_positions.weight[:places]
        encoder.embed_positions = torch.nn.Embedding.from_pretrained(table)
        encoder.config.max_source_positions = places
        return model

    c.load = for_one_second
    # A row's logits err together, and in halves PyTorch's own error varies sevenfold between rows.
    return seq2seq.decode(c, c.floats("source", 6, 80, 2 * places), [2, 1, 1], 50000)


@case("real-resnet18", "resnet")
def resnet(c: Case) -> Any:
    name = "resnet18.a1_in1k"
    c.facts |= {"hub": f"timm/{name}", "reference": f"timm `{name}`"}
    c.load = lambda dtype: timm.create_model(name, pretrained=True).to(dtype).eval()
    return vision.classify(c, 96, batch=1)


@case("real-SmolLM2", "llama")
def smollm2(c: Case) -> Any:
    tokenizer = published(c, t.LlamaForCausalLM, SMOLLM2)
    ids = c.ids("text", torch.tensor([tokenizer(TEXT).input_ids[:15]]))
    c.facts["runs"] = {"text": (0, [9, 4, 1, 1])}

    def run(model: Any, dtype: torch.dtype) -> Tensors:
        return {"text": model(ids).logits[:, [8, 12, 13, 14]]}

    return run
