"""Has PEFT load an adapter, and prints the logits that it gives after some tokens, as JSON.

The arguments are the model, the adapter's folder, and the tokens.
"""

import json
import sys
import warnings

import peft
import torch
import transformers


def main(name: str, folder: str, *tokens: str) -> None:
    base = transformers.LlamaForCausalLM.from_pretrained(name, dtype=torch.float32)
    with warnings.catch_warnings():
        # PEFT only warns of a missing matrix or an unknown setting.
        warnings.simplefilter("error", UserWarning)
        model = peft.PeftModel.from_pretrained(base, folder)
    logits = model(torch.tensor([[int(token) for token in tokens]])).logits
    print(json.dumps(logits[0, -1].tolist()))


main(*sys.argv[1:])
