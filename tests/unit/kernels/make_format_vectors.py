#!/usr/bin/env python3
"""Writes data/<format>.bin: random blocks of 512 values, then those values as little-endian fp32.

The values come from the `gguf` package, and those of Q2_0, which it may lack, from the format's formula.
"""

from pathlib import Path

import gguf
import numpy as np

VALUES = 512
FORMATS = (
    "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K "
    "IQ2_XXS IQ2_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS IQ1_M MXFP4 Q2_0"
)


def size_of(name):
    values, size = (64, 18) if name == "Q2_0" else gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
    return VALUES // values * size


def dequantize(name, data):
    if name != "Q2_0":
        return gguf.quants.dequantize(data, gguf.GGMLQuantizationType[name])
    blocks = data.reshape(-1, 18)
    scales = blocks[:, :2].copy().view("<f2").astype(np.float32)
    j = np.arange(64)
    return (scales * ((blocks[:, 2 + j // 4] >> 2 * (j % 4) & 3) - 1)).ravel()


def finite_sample(name, random):
    while True:
        data = random.integers(0, 256, size_of(name), dtype=np.uint8)
        if name in ("F32", "F16", "BF16"):
            data[1::2] &= 0xBF  # Among so many values, some exponent would be all ones.
        with np.errstate(all="ignore"):
            values = dequantize(name, data).astype("<f4")
        if np.isfinite(values).all():
            return data.tobytes() + values.tobytes()


for seed, name in enumerate(FORMATS.split()):
    (Path(__file__).parent / "data" / f"{name}.bin").write_bytes(
        finite_sample(name, np.random.default_rng(seed))
    )
