"""Flash-Next where memory is short: experts on the disk, n-grams on the disk, and a small card."""

import contextlib
import mmap
import multiprocessing
import os
import random
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
from results import Results, spread
from rig import GIB, Bench, Daemon, Shard, serve, stand_in
from workload import DECODE_TOKENS, PROMPT_TOKENS

LONG_PROMPT = 16384
CONTEXT = 20480
TURN_TOKENS = 200
PROBE_SECONDS = 2


def available_bytes() -> int:
    found = re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())
    assert found
    return int(found[1]) << 10


@contextlib.contextmanager
def ram_free(gib: int) -> Iterator[None]:
    """Holds all the other RAM, so that the page cache cannot help."""
    piece = GIB // 4
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        count = (available_bytes() - gib * GIB) // piece
        held = list(pool.map(lambda _: np.ones(piece, np.uint8), range(count)))
    try:
        yield
    finally:
        held.clear()


def report(results: Results, name: str, daemon: Daemon, runs: int, long_prompts: int) -> None:
    """The method's runs after a warm-up, a short turn after each, and then long prompts."""
    daemon.start(PROMPT_TOKENS, DECODE_TOKENS)
    before = daemon.report("status")["backend"]["step_times"]
    figures: dict[str, list[float]] = {"decode": [], "prefill": [], "turn ms": []}
    for _ in range(runs):
        timing, turn = daemon.start(PROMPT_TOKENS, DECODE_TOKENS), daemon.extend(TURN_TOKENS, 1)
        figures["decode"].append(timing.decode_rate)
        figures["prefill"].append(timing.prefill_rate)
        figures["turn ms"].append(1000 * (turn.arrivals[0] - turn.sent))
    if long_prompts:
        figures["long prefill"] = [daemon.start(LONG_PROMPT, 1).prefill_rate for _ in range(long_prompts)]

    status = daemon.report("status")
    backend = status["backend"]
    times = {part: value - before[part] for part, value in backend["step_times"].items()}
    text = (
        ", ".join(f"{figure} {spread(values)}" for figure, values in figures.items())
        + f"\n  {backend['resident_experts']} experts in VRAM and {backend['disk_experts']} on disk, "
        f"{1000 * times['disk_wait_seconds'] / times['steps']:.2f} ms of a step waiting for it; "
        f"chunks of {backend['prefill_chunk']}; {status['anonymous_bytes'] / GIB:.1f} GiB of RAM "
        f"in a budget of {backend['ram_budget_bytes'] / GIB:.1f}; ready in {status['load_seconds']:.0f} s"
    )
    results.add(name, text, figures=figures, status=status)


def count_reads(path: Path, piece_bytes: int) -> int:
    """Of random pieces, one at a time, for PROBE_SECONDS."""
    file = os.open(path, os.O_RDONLY | os.O_DIRECT)
    buffer, pieces = mmap.mmap(-1, piece_bytes), path.stat().st_size // piece_bytes
    reads, end = 0, time.monotonic() + PROBE_SECONDS
    while time.monotonic() < end:
        os.preadv(file, [buffer], random.randrange(pieces) * piece_bytes)
        reads += 1
    return reads


def disk(bench: Bench) -> None:
    """The disk's own limits, without Strata."""
    path = sorted(stand_in("flash").parent.glob("*.gguf"))[Shard.NGRAMS.value]
    for piece_bytes, readers in ((4096, 16), (4096, 96), (256 << 10, 32)):
        with multiprocessing.Pool(readers) as pool:
            rate = sum(pool.starmap(count_reads, [(path, piece_bytes)] * readers, 1)) / PROBE_SECONDS
        text = f"{rate:.0f} reads/s, {rate * piece_bytes / 1e9:.2f} GB/s"
        bench.results.add(f"tiers/disk, {readers} readers of {piece_bytes >> 10} KiB", text, rate=rate)


def ngrams(bench: Bench) -> None:
    for name, on_disk in (("a hole", None), ("on disk", Shard.NGRAMS)):
        with serve("flash", on_disk, vram_budget="16GiB", context=CONTEXT) as daemon:
            report(bench.results, f"tiers/n-grams {name}", daemon, bench.runs, bench.runs)


def experts(bench: Bench) -> None:
    with serve("flash", None, vram_budget="16GiB", context=CONTEXT) as daemon:
        report(bench.results, "tiers/all in RAM", daemon, bench.runs, 0)
    stand_in("flash", Shard.EXPERTS)
    for gib in (36, 28, 12):
        with ram_free(gib), serve("flash", Shard.EXPERTS, vram_budget="16GiB", context=CONTEXT) as daemon:
            report(bench.results, f"tiers/{gib} GiB free", daemon, bench.runs, 2 if gib == 28 else 0)


def small_card(bench: Bench) -> None:
    with serve("flash", vram_budget="8GiB", context=None, batch=None, spec=None) as daemon:
        report(bench.results, "tiers/8 GiB of VRAM", daemon, bench.runs, 0)


def lone_request(bench: Bench) -> None:
    rates: dict[int, list[float]] = {1: [], 4: []}
    for batch in (1, 4, 4, 1):
        with serve("flash", vram_budget="16GiB", batch=batch) as daemon:
            timings = [daemon.start(PROMPT_TOKENS, DECODE_TOKENS) for _ in range(1 + bench.runs)]
            rates[batch] += [timing.decode_rate for timing in timings[1:]]
    text = (
        f"batch 1 {spread(rates[1])}, batch 4 {spread(rates[4])}: {median(rates[4]) / median(rates[1]):.1%}"
    )
    bench.results.add("tiers/lone request", text, rates=rates)
