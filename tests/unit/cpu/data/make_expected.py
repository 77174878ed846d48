#!/usr/bin/env python3
"""Writes the expected logits beside this file. See README.md."""

import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

TOKENS = [256 if i == 22 else (37 * i * i + 11 * i + 5) % 320 for i in range(72)]
POSITIONS = [0, 23, 46, 71]

writer, folder = sys.argv[1:]
sys.path.insert(0, folder)
forward = importlib.import_module("forward")


class Llama(forward.Model):
    def __init__(self, path):
        super().__init__(path)
        self.hybrid = False

    def norm(self, v, name):
        return v if name.endswith(("q_norm", "k_norm")) else super().norm(v, name)

    def rope(self, v, t):
        # Queries and keys are reordered alike, which leaves their products as they are.
        return super().rope(np.concatenate([v[..., 0::2], v[..., 1::2]], -1), t)

    def moe(self, b, u):
        return self.mul(b + "ffn_down", forward.silu(self.mul(b + "ffn_gate", u)) * self.mul(b + "ffn_up", u))


for architecture in ("qwen4exp", "qwen35moe", "qwen3moe", "llama"):
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "model.gguf"
        subprocess.run([writer, architecture, "1", model], check=True, stdout=subprocess.DEVNULL)
        logits = (Llama if architecture == "llama" else forward.Model)(model).run(TOKENS)
    logits[POSITIONS].astype("<f4").tofile(Path(__file__).with_name(f"{architecture}.f32"))
    print(f"{architecture}: deviation {logits.std():.2f}")
