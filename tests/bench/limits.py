"""The speeds that this machine would allow an engine that did nothing but read and multiply its weights."""

import json
import math
from dataclasses import dataclass
from functools import cache

from results import Results
from rig import output_of
from stand_in.make_model import NGRAM_TABLE, read_geometry
from workload import DECODE_TOKENS, PROMPT_TOKENS

RAM_SHARE_BESIDE_A_COPY = 0.85  # The link reads the same RAM, and keeps its own speed.


@dataclass(frozen=True)
class Sizes:
    """Of a stand-in, in bytes."""

    experts: int  # all the routed ones
    token_experts: float  # those that a token is routed to
    token_others: int  # the dense weights, the recurrent states (read and written) and the attention cache
    token_operations: float  # not bytes: two for each weight that a token meets in the layers


@cache
def sizes_of(model: str) -> Sizes:
    metadata, tensors = read_geometry(model, None)
    prefix = f"{metadata['general.architecture'][1]}."
    key = {name.removeprefix(prefix): value for name, (_, value) in metadata.items()}
    used = key["expert_used_count"] / key["expert_count"]
    experts, others, weights = 0, 0, 0.0
    for tensor in tensors:
        if tensor.name.endswith("_exps.weight"):
            experts += tensor.size
            weights += used * math.prod(tensor.shape)
        elif tensor.name not in ("token_embd.weight", NGRAM_TABLE):
            others += tensor.size
            weights += math.prod(tensor.shape) if tensor.name.startswith("blk.") else 0
    attention_layers = key["block_count"] // key["full_attention_interval"]
    state = 4 * key["ssm.inner_size"] * key["ssm.state_size"]
    attended = min(PROMPT_TOKENS + DECODE_TOKENS // 2, key.get("attention.indexer.top_k", math.inf))
    entry = 2 * key["attention.head_count_kv"] * (key["attention.key_length"] + key["attention.value_length"])
    others += (key["block_count"] - attention_layers) * 2 * state + attention_layers * attended * entry
    return Sizes(experts, used * experts, others, 2 * weights)


@dataclass(frozen=True)
class Limits:
    """In bytes a second."""

    vram: float
    link: float
    ram: float
    arithmetic: float  # not bytes: the GPU's operations on F16

    @classmethod
    def measure(cls, results: Results) -> "Limits":
        card = json.loads(output_of("bench_bandwidth"))
        ram = json.loads(output_of("bench_cpu_kernels", "--read-loop"))
        limits = cls(card["vram"], card["link"], ram, card["arithmetic"])
        speeds = ", ".join(f"{name} {getattr(limits, name) / 1e9:.0f}" for name in ("vram", "link", "ram"))
        text = f"{card['name']}: {speeds} GB/s, {limits.arithmetic / 1e12:.0f} TFLOP/s"
        results.add("limits", text, card=card["name"], **vars(limits))
        return limits

    def decode(self, model: str, hit_rate: float) -> float:
        """A token reads what is in VRAM, and then its misses over the link and on the CPU at once."""
        sizes = sizes_of(model)
        in_vram = sizes.token_others + hit_rate * sizes.token_experts
        missed = (1 - hit_rate) * sizes.token_experts
        return 1 / (in_vram / self.vram + missed / (self.link + RAM_SHARE_BESIDE_A_COPY * self.ram))

    def prefill(self, model: str, resident: float) -> float:
        """The experts that are not resident cross the link once, while the GPU multiplies."""
        sizes = sizes_of(model)
        streamed = (1 - resident) * sizes.experts / PROMPT_TOKENS
        return 1 / max(streamed / self.link, sizes.token_operations / self.arithmetic)
