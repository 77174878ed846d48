"""Strata by itself, one request at a time: decoding, prompts, the expert cache and the CPU's kernels."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from statistics import mean

from peer import LIBRARIES
from results import Results, spread
from rig import (
    BUILD,
    DISK,
    GIB,
    MODELS,
    Bench,
    Daemon,
    output_of,
    send,
    serve,
    stand_in,
    vram_in_use,
    write_model,
)
from workload import FIRST_ID, Job, Timing

BUSY = {"adapt_every": 1, "adapt_swaps": 160, "adapt_decay": 0.97, "pcie_frac": 0.4}
SHARES = (0.1, 0.25, 0.5)
TOPIC_TOKENS = 832  # A change of topic costs misses, so runs that are compared each get exactly one.


def report_speed(results: Results, name: str, daemon: Daemon) -> None:
    result = daemon.report("bench", "--expect-counting")
    rates = [run["decode_tokens_per_second"] for run in result["runs"]]
    status = daemon.report("status")
    backend, vram = status["backend"], vram_in_use()
    experts = next(use["bytes"] for use in backend["ram"] if use["name"] == "experts")
    text = (
        f"decode {spread(rates)}, prefill {result['prefill_tokens_per_second']:.0f} tokens/s\n"
        f"  {backend['device_name']}, ready in {status['load_seconds']:.1f} s, "
        f"{backend['resident_experts'] / backend['experts']:.1%} resident, {result['hit_rate']:.1%} hits, "
        f"pcie-frac {backend['pcie_frac']:.2f}, VRAM {vram / GIB:.2f} GiB, "
        f"anonymous RAM {(status['anonymous_bytes'] - experts) / GIB:.2f} GiB beyond the experts"
    )
    results.add(name, text, bench=result, status=status, vram_bytes=vram)


def report_prefills(results: Results, name: str, daemon: Daemon, *lengths: int) -> None:
    daemon.start(lengths[0], 1)
    for tokens in lengths:
        rates = [daemon.start(tokens, 1).prefill_rate for _ in range(3)]
        results.add(f"{name}/{tokens} tokens", f"{spread(rates)} tokens/s", rates=rates)
    for setting in ("pf-fused", "pf-prefetch-one"):
        arms: dict[str, list[float]] = {"on": [], "off": []}
        for value in ("on", "off", "off", "on"):
            daemon.set(**{setting: value})
            arms[value].append(daemon.start(lengths[0], 1).prefill_rate)
        daemon.ctl("reset", setting)
        results.add(f"{name}/{setting}", f"on {spread(arms['on'])}, off {spread(arms['off'])}", rates=arms)


def flash(bench: Bench) -> None:
    with serve("flash", vram_budget="16GiB") as daemon:
        report_speed(bench.results, "flash/16GiB", daemon)
        daemon.set(pcie_frac=0, pool_workers=6)
        report_speed(bench.results, "flash/16GiB, no PCIe share, 6 workers", daemon)


def flash_prefill(bench: Bench) -> None:
    with serve("flash", vram_budget="16GiB", context=16640) as daemon:
        report_prefills(bench.results, "flash-prefill", daemon, 16384)


def small(bench: Bench) -> None:
    with serve("35b", vram_budget="10.5GiB") as daemon:
        report_speed(bench.results, "35b/10.5GiB", daemon)
        daemon.text = range(100000, 100000)  # past the ids that `stratactl bench` has used
        report_prefills(bench.results, "35b/10.5GiB", daemon, 4096, 512)
    with serve("35b") as daemon:
        report_speed(bench.results, "35b/resident", daemon)


def long_context(bench: Bench) -> None:
    with serve("flash", vram_budget="16GiB", context=102400) as daemon:
        daemon.start(4096, 512)
        short = [daemon.start(4096, 512).decode_rate for _ in range(3)]
        rate = daemon.start(100000, 1).prefill_rate
        bench.results.add("long-context/reading 100,000 tokens", f"{rate:.0f} tokens/s", rate=rate)
        long: list[float] = []
        turns: list[Timing] = []
        for _ in range(3):
            long.append(daemon.extend(0, 512).decode_rate)
            turns.append(daemon.extend(200, 1))
        text = f"at 4,096 tokens {spread(short)}, at 100,000 {spread(long)}"
        bench.results.add("long-context/decode", text, short=short, long=long)
        waits = {turn.cached_tokens: turn.arrivals[0] - turn.sent for turn in turns}
        text = ", ".join(f"{seconds:.2f} s on {cached} cached" for cached, seconds in waits.items())
        bench.results.add("long-context/200 more", text, seconds_by_cached_tokens=waits)


def restore(bench: Bench) -> None:
    """A conversation from the disk, past the page cache, against reading it."""
    DISK.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=DISK) as state,
        serve(
            "flash", vram_budget="16GiB", context=51200, state_dir=state, prompt_cache_disk="4GiB"
        ) as daemon,
    ):
        daemon.start(4096, 1)
        read = daemon.start(50000, 1)
        send(daemon.socket, "/control/unload", b"{}").getresponse().read()
        for file in Path(state, "prompts").iterdir():
            with file.open() as opened:
                os.fsync(opened)
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        daemon.run(Job(FIRST_ID, 8, 1))  # It loads the model.
        restored = daemon.extend(1, 1)
        seconds = [timing.arrivals[0] - timing.sent for timing in (read, restored)]
        text = (
            f"{restored.cached_tokens} tokens in {seconds[1]:.2f} s, against {seconds[0]:.2f} s for reading"
        )
        bench.results.add("restore", text, seconds=seconds)


def longest_context(bench: Bench) -> None:
    for kv in ("f16", "int8"):
        with serve("flash", vram_budget="24GiB", context=262144, kv=kv) as daemon:
            prefill = daemon.start(262000, 1).prefill_rate
            decode = daemon.extend(0, 143).decode_rate
            text = f"262,000 tokens at {prefill:.0f}, then decode {decode:.1f}"
            bench.results.add(f"longest-context/kv {kv}", text, prefill=prefill, decode=decode)


def overlap(bench: Bench) -> None:
    with serve("flash", **BUSY) as daemon:

        def reason() -> str:
            return str(daemon.report("status")["backend"]["overlap"]["reason"])

        experts = daemon.report("status")["backend"]["experts"]
        for share in SHARES:
            daemon.set(expert_cache=round(share * experts), adapt_overlap="auto")
            while "being measured" in reason():
                daemon.start(8, 256)
            verdict = reason()
            rates: dict[str, list[float]] = {"off": [], "on": [], "auto": []}
            for value in [*rates, *reversed(rates)]:
                daemon.set(adapt_overlap=value)
                rates[value].append(daemon.start(8, TOPIC_TOKENS - 8).decode_rate)
            noise = mean(abs(first / second - 1) for first, second in rates.values())
            arms = ", ".join(f"{value} {mean(arm):.1f}" for value, arm in rates.items())
            text = f"{arms} tokens/s; A/A {noise:.1%}; {verdict}"
            bench.results.add(f"overlap/{share:.0%} resident", text, rates=rates, noise=noise)


def callbacks(bench: Bench) -> None:
    rates: dict[str, list[float]] = {"on": [], "off": []}
    for value in ("on", "off", "off", "on"):
        with serve(
            "flash", vram_budget="16GiB", adapt_overlap="on", adapt_callback_warmup=value, **BUSY
        ) as daemon:
            daemon.start(8, 128)
            rates[value].append(daemon.start(8, 512).decode_rate)
    text = f"on {spread(rates['on'])}, off {spread(rates['off'])} tokens/s"
    bench.results.add("callbacks/warm-up", text, rates=rates)
    doctor = subprocess.check_output([BUILD / "bin/stratactl", "doctor", "--callbacks"], text=True)
    bench.results.add("callbacks/doctor", f"\n{doctor}")


def policy(bench: Bench) -> None:
    for share in SHARES:
        text = output_of("bench_cache_policy", "record", stand_in("flash"), MODELS / "trace", share)
        bench.results.add(f"policy/{share:.0%}", text.strip())


def images(bench: Bench) -> None:
    model = stand_in("35b")
    write_model("35b", "mmproj-35b", "--mmproj")
    for program, profile in (("bench_tower", "whole"), ("bench_tower_desktop", "desktop")):
        found = json.loads(output_of(program, model, MODELS / "mmproj-35b.gguf"))
        times = spread([1000 * seconds for seconds in found["seconds"]])
        text = f"a screenshot in {times} ms; {found['difference']:.2%} from the CPU's vectors"
        bench.results.add(f"images/{profile}", text, **found)


def cpu_kernels(bench: Bench) -> None:
    library = LIBRARIES / "libggml-cpu.so"
    figures = bench.results.folder / "cpu-kernels.json"
    text = output_of(
        "bench_cpu_kernels", "--json", figures, *(["--peer", library] if library.exists() else [])
    )
    bench.results.add("cpu-kernels", f"\n{text}", **json.loads(figures.read_text()))
    figures.unlink()
