#!/usr/bin/env python3
"""Write a full-size stand-in for a real model: its tensors, types and routing, with random weights.

    make_model.py GEOMETRY /dev/shm/model [--layers N] [--seed N] [--draft-layer SHARE | --mmproj]

Two tensors are not random. The embeddings of consecutive token ids drift as the hidden states of
real text do, so the model's own routers pick experts with realistic skew and reuse. The output head
maps token t to token t + 1, so greedy decoding counts upward and walks along that drift.
It prints the files it writes; load the first. Needs NumPy alone. docs/benchmarks.md says what may
and may not be measured on such a file.
"""

import argparse
import json
import math
import mmap
import os
import struct
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
TEMPLATES = HERE.parents[1] / "unit/text/templates"

Metadata = dict[str, tuple[str, Any]]  # A key's type and value.


@dataclass(frozen=True)
class Format:
    ggml_id: int
    weights: int  # per block
    size: int  # bytes per block
    rms: float = 1.0  # of a block of random bytes whose scale is 1
    scale_at: int = 0  # offset of the block's f16 scale
    centre: float = 0.0  # for formats with a minimum: the multiple of the scale that centres a block


FORMATS = {
    "F32": Format(0, 1, 4),
    "F16": Format(1, 1, 2),
    "BF16": Format(30, 1, 2),
    "Q5_1": Format(7, 32, 24, 9.23, centre=-15.5),
    "Q8_0": Format(8, 32, 34, 73.9),
    "Q4_K": Format(12, 256, 144, 257.4, centre=7.5),
    "Q5_K": Format(13, 256, 176, 526.5, centre=15.5),
    "Q6_K": Format(14, 256, 210, 1363.7, scale_at=208),
    "IQ2_XXS": Format(16, 256, 66, 53.4),
    "IQ2_XS": Format(17, 256, 74, 56.0),
    "IQ3_XXS": Format(18, 256, 98, 141.6),
    "IQ4_NL": Format(20, 32, 18, 67.4),
    "IQ3_S": Format(21, 256, 110, 140.1),
    "IQ2_S": Format(22, 256, 82, 56.6),
    "IQ4_XS": Format(23, 256, 136, 1246.7),
    "MXFP4": Format(39, 32, 17, 5.85),
    "Q2_0": Format(42, 64, 18, 1.22),
}

# Shares of an embedding's variance, fitted to the routing statistics reported for Flash-Next.
STATIC, TOPIC, DRIFT, FRESH = 0.22, 0.15, 0.48, 0.15
DRIFT_KEPT = 0.82  # correlation of the drift from one token to the next
TOPIC_TOKENS = 832
EMBEDDING_RMS = 8.0  # all layers together then add about a third of the embedding's variance
NGRAM_TABLE = "per_layer_token_embd.weight"
PIECE_BYTES = 16 << 20
# By distance from the vocabulary's end, where Qwen3.5 has them.
SPECIAL_TOKENS = {276: "<|endoftext|>", 275: "<|im_start|>", 274: "<|im_end|>"}
SPECIAL_TOKENS |= {267: "<|vision_start|>", 266: "<|vision_end|>", 264: "<|image_pad|>"}
ADDED_TOKENS = {262: "<tool_call>", 261: "</tool_call>", 252: "<think>", 251: "</think>"}


@dataclass
class Tensor:
    name: str
    shape: list[int]  # row length first
    type: str
    offset: int = 0  # in its file

    @property
    def size(self) -> int:
        return math.prod(self.shape) // FORMATS[self.type].weights * FORMATS[self.type].size


def rng(*key: Any) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def as_bytes(values: np.ndarray | list[float], dtype: Any) -> np.ndarray:
    return np.ascontiguousarray(values, dtype).view(np.uint8)


@cache
def random_blocks(type_name: str, row_length: int, seed: int) -> np.ndarray:
    """Two pieces' worth of valid blocks, scaled so that a row keeps its input's variance."""
    fmt, source = FORMATS[type_name], rng(seed, type_name, row_length)
    count, rms = 2 * PIECE_BYTES // fmt.size, row_length**-0.5
    if fmt.weights == 1:
        values = source.standard_normal(count, np.float32) * np.float32(rms)
        if type_name == "BF16":
            return as_bytes(values.view(np.uint32) >> 16, np.uint16)
        return as_bytes(values, np.float32 if type_name == "F32" else np.float16)
    blocks = source.integers(0, 256, (count, fmt.size), np.uint8)
    scale = rms / fmt.rms * source.uniform(0.7, 1.3, (count, 1))
    if type_name == "MXFP4":  # Its scale is a power of two.
        blocks[:, :1] = 128 + np.rint(np.log2(scale))
        return blocks.ravel()
    if fmt.centre:
        blocks[:, 2:4] = as_bytes(scale * fmt.centre, np.float16)
    else:
        scale *= source.choice([-1, 1], (count, 1))
    blocks[:, fmt.scale_at : fmt.scale_at + 2] = as_bytes(scale, np.float16)
    return blocks.ravel()


def fill_random(out: np.ndarray, tensor: Tensor, seed: int) -> None:
    source = rng(seed, tensor.name)
    if any(part in tensor.name for part in ("norm", "scale", "rope_freqs", "ln1.w", "ln2.w", "_ln.w")):
        out[:] = as_bytes(np.ones(tensor.shape), np.float32)
    elif tensor.name.endswith("ssm_a"):
        out[:] = as_bytes(-source.uniform(0.02, 1, tensor.shape), np.float32)
    else:
        row_length = math.prod(tensor.shape[:3]) if len(tensor.shape) == 4 else tensor.shape[0]
        pool, block = random_blocks(tensor.type, row_length, seed), FORMATS[tensor.type].size
        step = PIECE_BYTES // block * block
        for at in range(0, out.size, step):
            piece, start = out[at : at + step], source.integers(step // block) * block
            piece[:] = pool[start : start + piece.size]


def encode_q8_0(rows: np.ndarray, rms: float) -> np.ndarray:
    blocks = np.empty((rows.size // 32, 34), np.uint8)
    blocks[:, :2] = as_bytes([rms / 32], np.float16)
    blocks[:, 2:] = as_bytes(np.rint(rows * 32).clip(-127, 127), np.int8).reshape(-1, 32)
    return blocks.ravel()


def encode_signs(rows: np.ndarray, type_name: str) -> np.ndarray:
    """Q8_0, Q5_K or Q6_K blocks in which each weight keeps only its sign."""
    if type_name == "Q8_0":
        return encode_q8_0(np.sign(rows), 0.016)
    positive = (rows > 0).astype(np.uint8)
    blocks = np.zeros((rows.size // 256, FORMATS[type_name].size), np.uint8)
    if type_name == "Q5_K":
        blocks[:, 0:4] = as_bytes([0.002, 0.016], np.float16)
        blocks[:, 4:16] = [1] * 8 + [0x11] * 4
        blocks[:, 16:48] = np.packbits(positive.reshape(-1, 8, 32), axis=1, bitorder="little")[:, 0]
    else:
        high = (1 + 2 * positive).reshape(-1, 2, 4, 32)
        blocks[:, 128:192] = (high << np.array([0, 2, 4, 6], np.uint8)[:, None]).sum(axis=2).reshape(-1, 64)
        blocks[:, 192:208] = 1
        blocks[:, 208:210] = as_bytes([0.001], np.float16)
    return blocks.ravel()


def topic_rows(first: int, vocabulary: int, width: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """One topic's embedding rows, and the part of each that is its token's own."""
    count, source = min(TOPIC_TOKENS, vocabulary - first), rng(seed, "topic", first)
    drift = source.standard_normal((count, width), np.float32)
    for t in range(1, count):
        drift[t] = DRIFT_KEPT * drift[t - 1] + math.sqrt(1 - DRIFT_KEPT**2) * drift[t]
    fresh = source.standard_normal((count, width), np.float32)
    centre = STATIC**0.5 * rng(seed, "static").standard_normal(width, np.float32)
    centre += TOPIC**0.5 * source.standard_normal(width, np.float32)
    return centre + DRIFT**0.5 * drift + FRESH**0.5 * fresh, fresh


def fill_topic(
    embeddings: np.ndarray, head: np.ndarray, head_type: str, rms: float, first: int, seed: int
) -> None:
    """Write one topic's embedding rows, and the head rows that make each token predict the next."""
    rows, fresh = topic_rows(first, len(embeddings), embeddings.shape[1] // 34 * 32, seed)
    count = len(rows)
    embeddings[first : first + count] = encode_q8_0(rows, rms).reshape(count, -1)
    head[(np.arange(count) + first + 1) % len(head)] = encode_signs(fresh, head_type).reshape(count, -1)


def fill_draft_topic(embeddings: np.ndarray, share: float, first: int, seed: int) -> None:
    """`share` of the tokens get their own row. The others get another's, and so predict its successor."""
    rows, _ = topic_rows(first, len(embeddings), embeddings.shape[1] // 34 * 32, seed)
    count, source = len(rows), rng(seed, "draft", first)
    shifts = np.where(source.random(count) < share, 0, source.integers(1, count, count))
    embeddings[first : first + count] = encode_q8_0(rows[(np.arange(count) + shifts) % count], 1).reshape(
        count, -1
    )


def tokenizer(size: int) -> Metadata:
    """Ids 0-255 are the bytes; nearly every other id n prints as ' n'."""
    visible = {*range(33, 127), *range(161, 173), *range(174, 256)}
    spare = iter(range(256, 512))
    tokens = [chr(b if b in visible else next(spare)) for b in range(256)] + ["\u0120\u0120"]
    tokens += [
        SPECIAL_TOKENS.get(size - n) or ADDED_TOKENS.get(size - n) or f"\u0120{n}" for n in range(257, size)
    ]
    kinds = [3 if size - n in SPECIAL_TOKENS else 4 if size - n in ADDED_TOKENS else 1 for n in range(size)]
    return {
        "tokenizer.ggml.tokens": ("str[]", tokens),
        "tokenizer.ggml.token_type": ("i32[]", kinds),
        "tokenizer.ggml.merges": ("str[]", ["\u0120 \u0120"]),
    }


VALUE_TYPES = {"u16": (2, "H"), "u32": (4, "I"), "i32": (5, "i"), "f32": (6, "f"), "bool": (7, "?"),
               "str": (8, ""), "u64": (10, "Q")}  # fmt: skip


def pack(kind: str, value: Any) -> bytes:
    if kind == "str":
        text: bytes = value.encode()
        return struct.pack("<Q", len(text)) + text
    if kind.endswith("[]"):
        return struct.pack("<IQ", VALUE_TYPES[kind[:-2]][0], len(value)) + b"".join(
            pack(kind[:-2], v) for v in value
        )
    return struct.pack("<" + VALUE_TYPES[kind][1], value)


def create_file(path: Path, metadata: Metadata, tensors: list[Tensor]) -> np.ndarray:
    """Write the GGUF header, set each tensor's offset and return the whole file, mapped."""
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    for key, (kind, value) in metadata.items():
        header += (
            pack("str", key)
            + pack("u32", 9 if kind.endswith("[]") else VALUE_TYPES[kind][0])
            + pack(kind, value)
        )
    table, end = [], 0
    for t in tensors:
        t.offset, end = end, end + -(-t.size // 32) * 32
        dims = struct.pack(f"<I{len(t.shape)}QIQ", len(t.shape), *t.shape, FORMATS[t.type].ggml_id, t.offset)
        table.append(pack("str", t.name) + dims)
    header += b"".join(table)
    header += bytes(-len(header) % 32)
    for t in tensors:
        t.offset += len(header)
    with path.open("w+b") as file:
        file.write(header)
        file.truncate(len(header) + end)
        print(path)
        return np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)


def load_geometry(name: str) -> Any:
    return json.loads((HERE / f"{name}.json").read_text())


def read_geometry(name: str, layers: int | None) -> tuple[Metadata, list[Tensor]]:
    """A layer tensor's types are listed by layer and repeat; "-" means that the layer lacks it.

    A word after its name tells apart the entries of a tensor whose shape depends on the layer.
    """
    geometry = load_geometry(name)
    tensors = [Tensor(key, *entry) for key, entry in geometry["tensors"].items()]
    metadata: Metadata = {key: tuple(entry) for key, entry in geometry["metadata"].items()}
    metadata |= tokenizer(geometry["tensors"]["token_embd.weight"][0][1])
    metadata["tokenizer.chat_template"] = ("str", (TEMPLATES / geometry["chat_template"]).read_text())

    arch = metadata["general.architecture"][1]
    depth = metadata[f"{arch}.block_count"][1]
    if layers is None:
        layers = depth
    period = geometry.get("layer_period", 4)
    if layers not in range(period, depth + 1, period):
        raise SystemExit(f"--layers must be a multiple of {period} up to {depth}, not {layers}")
    metadata[f"{arch}.block_count"] = ("u32", layers)
    for key, (kind, value) in metadata.items():
        if key.startswith(f"{arch}.attention.") and kind.endswith("[]"):
            metadata[key] = (kind, value[:layers])
    for layer in range(layers):
        for key, (shape, listed) in geometry["layer_tensors"].items():
            types = listed.split()
            if (type_name := types[layer % len(types)]) != "-":
                tensors.append(Tensor(f"blk.{layer}.{key.split()[0]}", shape, type_name))
    return metadata, tensors


def draft_layer(metadata: Metadata, tensors: list[Tensor]) -> tuple[Metadata, list[Tensor]]:
    """A file for `draft-model`: one more block like the last, and what joins it to the model."""
    arch = metadata["general.architecture"][1]
    layers, width = (metadata[f"{arch}.{key}"][1] for key in ("block_count", "embedding_length"))
    streams = metadata.get(f"{arch}.hyper_connection.count", ("u32", 1))[1]
    metadata = metadata | {
        f"{arch}.block_count": ("u32", layers + 1),
        f"{arch}.nextn_predict_layers": ("u32", 1),
    }
    if ratios := metadata.get(f"{arch}.attention.compress_ratios"):
        metadata[f"{arch}.attention.compress_ratios"] = (ratios[0], ratios[1] + ratios[1][-1:])
    extra = f"blk.{layers}.nextn."
    vocabulary = len(metadata["tokenizer.ggml.tokens"][1])
    own = [
        Tensor(f"{extra}embed_tokens.weight", [width, vocabulary], "Q8_0"),
        Tensor(f"{extra}eh_proj.weight", [2 * width, width], "Q8_0"),
        Tensor(f"{extra}enorm.weight", [width], "F32"),
        Tensor(f"{extra}hnorm.weight", [streams * width], "F32"),
    ]
    models = {
        f"blk.{layers - 1}.": f"blk.{layers}.",
        "output_norm": f"{extra}shared_head_norm",
        "output_hc": f"{extra}hc_head",
    }
    for old, new in models.items():
        own += [replace(t, name=new + t.name.removeprefix(old)) for t in tensors if t.name.startswith(old)]
    return metadata, own


def vision_tower(model: Metadata) -> tuple[Metadata, list[Tensor]]:
    """A file for `mmproj`, of the size that Flash-Next and the larger Qwen3.5 models have."""
    arch = model["general.architecture"][1]
    if f"{arch}.rope.dimension_sections" not in model:
        raise SystemExit(f"{arch} reads no images")
    blocks, width, inner, patch, table_side = 27, 1152, 4304, 16, 48
    output = model[f"{arch}.embedding_length"][1]
    vision: Metadata = {
        "block_count": ("u32", blocks),
        "embedding_length": ("u32", width),
        "feed_forward_length": ("u32", inner),
        "projection_dim": ("u32", output),
        "attention.head_count": ("u32", 16),
        "attention.layer_norm_epsilon": ("f32", 1e-6),
        "patch_size": ("u32", patch),
        "spatial_merge_size": ("u32", 2),
        "image_size": ("u32", table_side * patch),
        "image_mean": ("f32[]", [0.5] * 3),
        "image_std": ("f32[]", [0.5] * 3),
        "is_deepstack_layers": ("bool[]", [False] * blocks),
    }
    metadata: Metadata = {
        "general.architecture": ("str", "clip"),
        "clip.projector_type": ("str", "qwen3vl_merger"),
        "clip.has_vision_encoder": ("bool", True),
        "clip.use_gelu": ("bool", True),
    }
    metadata |= {f"clip.vision.{key}": value for key, value in vision.items()}

    block = {"ln1": [width], "attn_qkv": [width, 3 * width], "attn_out": [width, width]}
    block |= {"ln2": [width], "ffn_up": [width, inner], "ffn_down": [inner, width]}
    parts = {"v.patch_embd": [patch, patch, 3, width]}
    parts |= {f"v.blk.{index}.{name}": shape for index in range(blocks) for name, shape in block.items()}
    parts |= {"v.post_ln": [width], "mm.0": [4 * width, 4 * width], "mm.2": [4 * width, output]}
    tensors = [
        Tensor("v.patch_embd.weight.1", parts["v.patch_embd"], "F16"),
        Tensor("v.position_embd.weight", [width, table_side**2], "F32"),
    ]
    for name, shape in parts.items():
        tensors.append(Tensor(f"{name}.weight", shape, "F16" if len(shape) > 1 else "F32"))
        tensors.append(Tensor(f"{name}.bias", shape[-1:], "F32"))
    return metadata, tensors


def create_files(stem: str, metadata: Metadata, tensors: list[Tensor]) -> dict[str, np.ndarray]:
    """Return each tensor's bytes, mapped. The n-gram table gets a shard of its own, as in the download."""
    table = [t for t in tensors if t.name == NGRAM_TABLE]
    shards = [[t for t in tensors if t not in table], table] if table else [tensors]
    data: dict[str, np.ndarray] = {}
    for index, own in enumerate(shards):
        keys, suffix = dict(metadata if index == 0 else {}), ""
        if len(shards) > 1:
            keys |= {"split.no": ("u16", index), "split.count": ("u16", len(shards))}
            keys["split.tensors.count"] = ("i32", len(tensors))
            suffix = f"-{index + 1:05}-of-{len(shards):05}"
        file = create_file(Path(f"{stem}{suffix}.gguf"), keys, own)
        data |= {t.name: file[t.offset : t.offset + t.size] for t in own}
    return data


def write_draft_layer(stem: str, metadata: Metadata, tensors: list[Tensor], share: float, seed: int) -> None:
    """Its join passes on the token and drops the state, so its own embedding decides what it drafts."""
    metadata, tensors = draft_layer(metadata, tensors)
    data = create_files(stem, metadata, tensors)
    embedding, join, *plain = tensors
    width, vocabulary = embedding.shape
    data[join.name][:] = encode_q8_0(np.eye(width, 2 * width, dtype=np.float32), EMBEDDING_RMS)
    rows = data[embedding.name].reshape(vocabulary, -1)
    run_all(
        [partial(fill_random, data[t.name], t, seed) for t in plain]
        + [
            partial(fill_draft_topic, rows, share, first, seed)
            for first in range(0, vocabulary, TOPIC_TOKENS)
        ]
    )


def run_all(jobs: Sequence[Callable[[], None]]) -> None:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda job: job(), jobs))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("geometry", choices=sorted(path.stem for path in HERE.glob("*.json")))
    parser.add_argument("output", help="path of the model, without .gguf")
    parser.add_argument(
        "--layers", type=int, help="keep only the first N layers (whole periods of its kinds of layer)"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--ngram-table", action="store_true", help="fill the n-gram table, else a hole of zeros"
    )
    parser.add_argument(
        "--draft-layer",
        type=float,
        metavar="SHARE",
        help="write only a draft layer, which is right that often",
    )
    parser.add_argument("--mmproj", action="store_true", help="write only a vision tower")
    args = parser.parse_args()

    stem = args.output.removesuffix(".gguf")
    metadata, tensors = read_geometry(args.geometry, args.layers)
    if args.draft_layer is not None:
        write_draft_layer(stem, metadata, tensors, args.draft_layer, args.seed)
        return
    if args.mmproj:
        metadata, tensors = vision_tower(metadata)
        data = create_files(stem, metadata, tensors)
        for tensor in tensors:
            fill_random(data[tensor.name], tensor, args.seed)
        return
    by_name = {t.name: t for t in tensors}
    embedding, head = by_name["token_embd.weight"], by_name["output.weight"]
    embedding.type = "Q8_0"
    data = create_files(stem, metadata, tensors)

    vocabulary = embedding.shape[1]
    rms = load_geometry(args.geometry).get("embedding_rms", EMBEDDING_RMS)
    inputs, outputs = (data[t.name].reshape(vocabulary, -1) for t in (embedding, head))
    plain = [t for t in tensors if t not in (embedding, head) and (args.ngram_table or t.name != NGRAM_TABLE)]
    topics = range(0, vocabulary, TOPIC_TOKENS)
    run_all(
        [partial(fill_random, data[t.name], t, args.seed) for t in plain]
        + [partial(fill_topic, inputs, outputs, head.type, rms, first, args.seed) for first in topics]
    )


if __name__ == "__main__":
    main()
