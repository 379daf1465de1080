"""Random blocks of IQ4_NL, IQ4_XS and MXFP4, with the values that `gguf` gives them."""

from pathlib import Path

import gguf
import numpy as np
from case import CASES

Kind = gguf.GGMLQuantizationType


def write(folder: Path) -> None:
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(folder.parent / "codebooks.gguf", "none")
    for kind, count in [(Kind.IQ4_NL, 16), (Kind.IQ4_XS, 4), (Kind.MXFP4, 16)]:
        size = gguf.GGML_QUANT_SIZES[kind][1]
        blocks = random.integers(256, size=(count, size), dtype=np.uint8)
        if kind == Kind.MXFP4:
            # The least exponents give subnormal scales, and the largest infinite weights.
            blocks[:6, 0] = [0, 1, 2, 127, 254, 255]
        else:
            scales = random.normal(size=(count, 1)).astype(np.float16)
            blocks[:, :2] = scales.view(np.uint8)
        writer.add_tensor(kind.name, blocks, raw_dtype=kind)
        with np.errstate(over="ignore"):
            writer.add_tensor(f"{kind.name}.values", gguf.dequantize(blocks, kind))
    floats = random.normal(size=(16, 32)).astype(np.float32)
    writer.add_tensor("floats", floats)
    fitted = gguf.quantize(floats, Kind.MXFP4)
    writer.add_tensor("floats.MXFP4", fitted, raw_dtype=Kind.MXFP4)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


CASES["codebooks"] = write
