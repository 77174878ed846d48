"""Makes a tiny model of every family with transformers and llama.cpp's converter.

    reference_models.py LLAMA_CPP_SOURCE FOLDER [--variants] [--only FAMILY...]

Each FOLDER/FAMILY gets model.gguf, tokens.json, the fp32 logits.f32 that transformers computes for those
tokens, and tokenizer_cases.json. With --variants it also gets the converter's other layouts of that model.
It runs in the transformers environment of `make interop`. tests/data/reference holds its output.
"""

import argparse
import json
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import safetensors.torch
import tokenizers
import torch
import transformers

WIDTH, VOCABULARY, POSITIONS = 64, 320, 80
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
END_OF_TEXT = VOCABULARY - len(SPECIAL)
TEXTS = [
    "WE'LL pay  12 (now)!\n\n  x's   345",
    "cafe\u0301 \u0915\u093f\u0915\u093f",
    "<|im_start|>a\t\r\n<|im_end|>\n",
]
# A choice of an expert or a block is safe from rounding if it leads by this share of the scores' deviation.
LEAST_MARGIN = 0.1
MXFP4_STEPS = torch.tensor([0.0, 1, 2, 3, 4, 6, 8, 12])  # its magnitudes, in halves of its scale

COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-6,
    "eos_token_id": END_OF_TEXT,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5000.0},
}
BOTH_FUSINGS = ("--fuse-qkv", "--fuse-gate-up-exps")
QWEN_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
PARTIAL_ROPE = {"rope_type": "default", "rope_theta": 5000.0, "partial_rotary_factor": 0.25}
MROPE = PARTIAL_ROPE | {"mrope_section": [3, 3, 2], "mrope_interleaved": True}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
DELTANET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
HYBRID = QWEN_EXPERTS | DELTANET | {"shared_expert_intermediate_size": 32, "rope_parameters": MROPE}
SLIDING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 12}


@dataclass(frozen=True)
class Family:
    model: str  # transformers' class
    tokenizer: str  # the same
    pretokenizer: str  # llama.cpp's name for that one
    config: dict[str, Any]
    draft_joins: tuple[str, ...] = ()  # the matrices that join a draft layer's inputs, if there is one
    fusing: tuple[str, ...] = ("--fuse-qkv",)  # the converter's options that it takes for this family


FAMILIES = {
    "qwen4exp": Family(
        "Qwen4ExpForCausalLM",
        "Qwen3_5Tokenizer",
        "qwen35",
        HYBRID
        | {
            "output_gate_type": "sigmoid",
            "hc_lowrank": 32,
            "indexer_n_heads": 4,
            "indexer_kv_heads": 1,
            "indexer_head_dim": 32,
            "indexer_budget": 16,
            "indexer_compress_ratio": 4,
            "ple_layer_ids": [1],
            "heads_per_ngram": 1,
            "ngram_vocab_size_base": 100,
            "split_ngram_parts": 2,
        },
        draft_joins=("fc_embedding", "fc_hidden"),
        fusing=BOTH_FUSINGS,
    ),
    "qwen35moe": Family(
        "Qwen3_5MoeForCausalLM",
        "Qwen3_5Tokenizer",
        "qwen35",
        HYBRID,
        draft_joins=("fc",),
        fusing=BOTH_FUSINGS,
    ),
    "qwen35": Family(
        "Qwen3_5ForCausalLM",
        "Qwen3_5Tokenizer",
        "qwen35",
        DELTANET | {"intermediate_size": 96, "rope_parameters": MROPE | YARN},
        draft_joins=("fc",),
    ),
    "qwen3next": Family(
        "Qwen3NextForCausalLM",
        "Qwen2Tokenizer",
        "qwen2",
        HYBRID | {"rope_parameters": PARTIAL_ROPE},
        draft_joins=("fc",),
        fusing=BOTH_FUSINGS,
    ),
    "qwen3": Family("Qwen3ForCausalLM", "Qwen2Tokenizer", "qwen2", {"intermediate_size": 96}),
    "gpt-oss": Family(
        "GptOssForCausalLM",
        "GPT2Tokenizer",
        "gpt-2",
        SLIDING
        | {
            "intermediate_size": 32,
            "num_local_experts": 6,
            "num_experts_per_tok": 2,
            "rope_parameters": YARN | {"rope_theta": 5000.0, "truncate": False},
        },
    ),
    "gemma4": Family(
        "Gemma4ForCausalLM",
        "GPT2Tokenizer",
        "gpt-2",
        SLIDING
        | {
            "global_head_dim": 128,
            "num_global_key_value_heads": 1,
            "attention_k_eq_v": True,
            "hidden_size_per_layer_input": 0,
            "intermediate_size": 96,
            "enable_moe_block": True,
            "num_experts": 6,
            "top_k_experts": 2,
            "moe_intermediate_size": 32,
            "final_logit_softcapping": 8.0,
            "pad_token_id": None,
            "rope_parameters": {
                "sliding_attention": {"rope_type": "default", "rope_theta": 500.0},
                "full_attention": PARTIAL_ROPE | {"rope_type": "proportional"},
            },
        },
    ),
    "qwen3moe": Family(
        "Qwen3MoeForCausalLM", "Qwen2Tokenizer", "qwen2", QWEN_EXPERTS | {"norm_topk_prob": True}
    ),
    "granitemoe": Family(
        "GraniteMoeForCausalLM",
        "GPT2Tokenizer",
        "gpt-2",
        {
            "hidden_size": 128,  # The converter takes the heads' size from this.
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "intermediate_size": 32,
            "num_local_experts": 6,
            "num_experts_per_tok": 2,
            "tie_word_embeddings": True,
            "attention_multiplier": 0.2,
            "embedding_multiplier": 0.25,
            "residual_multiplier": 0.6,
            "logits_scaling": 6.0,
        },
    ),
    "llama": Family(
        "LlamaForCausalLM",
        "GPT2Tokenizer",
        "gpt-2",
        {
            "intermediate_size": 96,
            "attention_bias": True,
            "rope_parameters": {
                "rope_type": "llama3",
                "rope_theta": 5000.0,
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 64,
            },
        },
    ),
}


def make_tokenizer(family: Family) -> Any:
    """Its merges reach across words, so that a wrong split gives other tokens."""
    bytes_level = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    learner.pre_tokenizer = bytes_level
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=END_OF_TEXT, initial_alphabet=bytes_level.alphabet(), show_progress=False
    )
    learner.train_from_iterator([text[at : at + 2] for text in TEXTS for at in range(len(text))], trainer)
    learnt = json.loads(learner.to_str())["model"]
    vocabulary = learnt["vocab"] | {name: END_OF_TEXT + i for i, name in enumerate(SPECIAL)}
    return getattr(transformers, family.tokenizer)(
        vocab=vocabulary, merges=list(map(tuple, learnt["merges"])), extra_special_tokens=SPECIAL[1:]
    )


def draw(shape: torch.Size | tuple[int, ...], deviation: float) -> torch.Tensor:
    """Few different values, which F16 holds exactly and git stores in little space."""
    return (torch.randn(shape) * 2).round() * torch.tensor(deviation / 2).bfloat16().float()


def make_model(family: Family) -> Any:
    kind = getattr(transformers, family.model)
    model = kind(kind.config_class(**(COMMON | family.config), attn_implementation="eager")).eval()
    for name, weights in model.named_parameters():
        if name.endswith("A_log"):
            weights.copy_(draw(weights.shape, 0.3) - 1.5)
        elif name.endswith("bias"):
            weights.copy_(draw(weights.shape, 0.5))
        elif weights.ndim == 1:  # A norm, which starts at 0 or 1.
            weights.add_(draw(weights.shape, 0.125))
        elif "embed" in name:
            weights.copy_(draw(weights.shape, 1))
        else:
            gain = 2 if "lm_head" in name or "hyper_connection" in name else 1
            if "lm_head" in name and "hc_lowrank" in family.config:
                gain = 4  # The streams' gates halve its input, and the logits should have a deviation of 2.
            weights.copy_(draw(weights.shape, gain / weights.shape[-1] ** 0.5))
    if family.model == "GptOssForCausalLM":
        for layer in model.model.layers:
            layer.self_attn.sinks.copy_(draw(layer.self_attn.sinks.shape, 2) + 2)
            experts = layer.mlp.experts
            # MXFP4 holds these exactly. The first is large enough that some values are clamped.
            for weights, step in ((experts.gate_up_proj, 2**-2), (experts.down_proj, 2**-7)):
                weights.copy_(draw(weights.shape, 2).clamp(-4, 4) * step)
    if family.model == "Gemma4ForCausalLM":
        model.model.embed_tokens.weight.div_(4)  # It is also the output matrix.
        for index, layer in enumerate(model.model.layers):
            layer.layer_scalar.fill_(0.5 + index)
            layer.self_attn.q_norm.weight.div_(8)  # Nothing else scales the scores.
    return model


class Margins(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Watches every top-k choice of a forward pass."""

    def __init__(self) -> None:
        super().__init__()
        self.leads: list[float] = []

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in (torch.topk, torch.Tensor.topk):
            chosen = result[0].shape[-1]
            for row in args[0].flatten(0, -2) if args[0].ndim > 1 else args[0][None]:
                scores = row[row > -1e30].sort(descending=True).values
                if len(scores) > chosen:
                    lead = (scores[chosen - 1] - scores[chosen]) / (scores.std() + 1e-9)
                    self.leads.append(float(lead))
        return result


def choose_tokens(model: Any) -> list[int]:
    """Random tokens with safe margins, and one end of text, which the n-grams notice."""
    tokens: list[int] = []
    refusals = 0
    while len(tokens) < POSITIONS:
        token = END_OF_TEXT if len(tokens) == 21 else int(torch.randint(END_OF_TEXT, ()))
        with Margins() as margins:
            model(torch.tensor([[*tokens, token]]), use_cache=False)
        if all(lead >= LEAST_MARGIN for lead in margins.leads):
            tokens.append(token)
        elif (refusals := refusals + 1) % 20 == 0:
            tokens = tokens[:-1]
    return tokens


def add_draft_layer(checkpoint: Path, family: Family) -> None:
    """transformers has no such layer, so this one is a copy of the last layer, with random joins."""
    tensors = safetensors.torch.load_file(checkpoint / "model.safetensors")
    for name, values in list(tensors.items()):
        tail = name.removeprefix("model.").removeprefix("language_model.")
        if tail.startswith(("layers.1.", "norm.", "hyper_connection_mixer.")):
            tensors["mtp." + tail.replace("layers.1.", "layers.0.")] = values.clone()
    config = json.loads((checkpoint / "config.json").read_text())
    for join in family.draft_joins:
        tensors[f"mtp.{join}.weight"] = draw((WIDTH, 2 * WIDTH // len(family.draft_joins)), 0.125)
    tensors["mtp.pre_fc_norm_embedding.weight"] = draw((WIDTH,), 0.125)
    tensors["mtp.pre_fc_norm_hidden.weight"] = draw((config.get("hc_count", 1) * WIDTH,), 0.125)
    safetensors.torch.save_file(tensors, checkpoint / "model.safetensors", {"format": "pt"})


def pack_experts_as_mxfp4(checkpoint: Path) -> None:
    """As gpt-oss is published. The weights are whole multiples of one step, which becomes the scale."""
    tensors = safetensors.torch.load_file(checkpoint / "model.safetensors")
    for name in [name for name in tensors if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        rows = tensors.pop(name).transpose(-1, -2).unflatten(-1, (-1, 32))
        step = rows[rows > 0].min()
        codes = torch.searchsorted(MXFP4_STEPS, (rows.abs() / step).contiguous()) + 8 * (rows < 0)
        tensors[name + "_blocks"] = (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8).contiguous()
        tensors[name + "_scales"] = torch.full(rows.shape[:-1], 128 + int(step.log2()), dtype=torch.uint8)
    safetensors.torch.save_file(tensors, checkpoint / "model.safetensors", {"format": "pt"})


def convert(checkpoint: Path, family: Family, output: Path, *options: str) -> None:
    def run() -> None:
        converter = import_module("convert_hf_to_gguf")
        # The converter knows pre-tokenizers by the hashes of real vocabularies.
        import_module("conversion.base").TextModel.get_vocab_base_pre = lambda *_: family.pretokenizer
        # Gemma's own kind of vocabulary has tests of its own.
        import_module("conversion.gemma").Gemma4Model.set_vocab = lambda model: model._set_vocab_gpt2()
        sys.argv = ["convert", str(checkpoint), "--outtype", "f16", "--outfile", str(output), *options]
        sys.argv += ["--model-name", "tiny-" + output.parent.name]
        converter.main()

    # The converter keeps its options in its classes, so each run needs a process.
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    if process.exitcode != 0:
        raise SystemExit(f"the converter failed on {output}")


def write_family(family: Family, folder: Path, checkpoint: Path, variants: bool) -> None:
    torch.manual_seed(1)
    model, tokenizer = make_model(family), make_tokenizer(family)
    tokens = choose_tokens(model)
    folder.mkdir(parents=True, exist_ok=True)
    model(torch.tensor([tokens]), use_cache=False).logits.numpy().tofile(folder / "logits.f32")
    (folder / "tokens.json").write_text(json.dumps(tokens) + "\n")
    cases = [{"text": text, "ids": tokenizer.encode(text, add_special_tokens=False)} for text in TEXTS]
    (folder / "tokenizer_cases.json").write_text(json.dumps(cases) + "\n")

    model.save_pretrained(checkpoint)
    tokenizer.save_pretrained(checkpoint)
    without_draft = ["--no-mtp"] if family.draft_joins else []
    convert(checkpoint, family, folder / "model.gguf", *without_draft)
    if not variants:
        return
    convert(checkpoint, family, folder / "fused.gguf", *without_draft, *family.fusing)
    if family.model == "GptOssForCausalLM":
        pack_experts_as_mxfp4(checkpoint)
        convert(checkpoint, family, folder / "mxfp4.gguf")
    if family.draft_joins:
        add_draft_layer(checkpoint, family)
        convert(checkpoint, family, folder / "with-draft.gguf")
        convert(checkpoint, family, folder / "mtp-fused.gguf", "--mtp", *family.fusing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--variants", action="store_true")
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=FAMILIES)
    options = parser.parse_args()
    sys.path[:0] = [str(options.source), str(options.source / "gguf-py")]
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for name in options.only:
        with tempfile.TemporaryDirectory() as checkpoint:
            write_family(FAMILIES[name], options.folder / name, Path(checkpoint), options.variants)


if __name__ == "__main__":
    main()
