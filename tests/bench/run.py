"""Measures the figures of docs/benchmarks.md on stand-in models."""

import argparse
import subprocess
import time
from collections.abc import Callable
from statistics import mean, median

from rig import BUILD, GIB, MODELS, Daemon, serve, stand_in, vram_in_use

BUSY = {"adapt_every": 1, "adapt_swaps": 160, "adapt_decay": 0.97, "pcie_frac": 0.4}
SHARES = (0.1, 0.25, 0.5)
TOPIC_TOKENS = 832  # A change of topic costs misses, so runs that are compared each get exactly one.


def spread(rates: list[float]) -> str:
    return f"{median(rates):.1f} ({min(rates):.1f} to {max(rates):.1f})"


def print_speed(label: str, daemon: Daemon) -> None:
    result = daemon.report("bench", "--expect-counting")
    rates = [run["decode_tokens_per_second"] for run in result["runs"]]
    print(f"{label}: decode {spread(rates)}, prefill {result['prefill_tokens_per_second']:.0f} tokens/s")
    status = daemon.report("status")
    backend = status["backend"]
    experts = next(use["bytes"] for use in backend["ram"] if use["name"] == "experts")
    print(
        f"  {backend['device_name']}, ready in {status['load_seconds']:.1f} s, "
        f"{backend['resident_experts'] / backend['experts']:.1%} resident, {result['hit_rate']:.1%} hits, "
        f"pcie-frac {backend['pcie_frac']:.2f}, VRAM {vram_in_use() / GIB:.2f} GiB, "
        f"anonymous RAM {(status['anonymous_bytes'] - experts) / GIB:.2f} GiB beyond the experts"
    )


def compare_prefills(daemon: Daemon, tokens: int, setting: str) -> None:
    rates: dict[str, list[float]] = {"on": [], "off": []}
    for value in ("on", "off", "off", "on"):
        daemon.set(**{setting: value})
        rates[value].append(tokens / daemon.start(tokens, 1).seconds)
    daemon.ctl("reset", setting)
    print(f"  {tokens} tokens, {setting} on: {spread(rates['on'])}, off: {spread(rates['off'])}")


def print_prefills(label: str, daemon: Daemon, *lengths: int) -> None:
    daemon.start(lengths[0], 1)
    for tokens in lengths:
        rates = [tokens / daemon.start(tokens, 1).seconds for _ in range(3)]
        print(f"{label} reads {tokens} tokens at {spread(rates)} tokens/s")
    for setting in ("pf-fused", "pf-prefetch-one"):
        compare_prefills(daemon, lengths[0], setting)


def flash() -> None:
    with serve("flash", vram_budget="16GiB") as daemon:
        print_speed("Flash at 16 GiB", daemon)
        daemon.set(pcie_frac=0, pool_workers=6)
        print_speed("Flash at 16 GiB, no PCIe share, 6 workers", daemon)


def flash_prefill() -> None:
    with serve("flash", vram_budget="16GiB", context=16640) as daemon:
        print_prefills("Flash at 16 GiB", daemon, 16384)


def long_context() -> None:
    with serve("flash", vram_budget="16GiB", context=102400) as daemon:
        daemon.start(4096, 512)
        short = [daemon.start(4096, 512).decode_rate for _ in range(3)]
        print(
            f"Flash at 16 GiB reads 100,000 tokens at {100000 / daemon.start(100000, 1).seconds:.0f} tokens/s"
        )
        long, turns = [], []
        for _ in range(3):
            long.append(daemon.extend(0, 512).decode_rate)
            turns.append(daemon.extend(200, 1))
        print(f"  decode at 4,096 tokens {spread(short)}, at 100,000 {spread(long)}")
        print(
            "  200 more:", ", ".join(f"{turn.seconds:.2f} s on {turn.cached_tokens} cached" for turn in turns)
        )


def longest_context() -> None:
    for kv in ("f16", "int8"):
        with serve("flash", vram_budget="24GiB", context=262144, kv=kv) as daemon:
            rate = 262000 / daemon.start(262000, 1).seconds
            decode_rate = daemon.extend(0, 143).decode_rate
            print(f"Flash at 24 GiB, kv {kv}: 262,000 tokens at {rate:.0f}, then decode {decode_rate:.1f}")


def overlap() -> None:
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
            print(f"{share:.0%} resident, overlap {arms} tokens/s; A/A {noise:.1%}; {verdict}")


def callbacks() -> None:
    rates: dict[str, list[float]] = {"on": [], "off": []}
    for value in ("on", "off", "off", "on"):
        with serve(
            "flash", vram_budget="16GiB", adapt_overlap="on", adapt_callback_warmup=value, **BUSY
        ) as daemon:
            daemon.start(8, 128)
            rates[value].append(daemon.start(8, 512).decode_rate)
    print(f"Callback warm-up on: {spread(rates['on'])}, off: {spread(rates['off'])} tokens/s")
    subprocess.run([BUILD / "bin/stratactl", "doctor", "--callbacks"], check=True)


def policy() -> None:
    for share in SHARES:
        record = [BUILD / "test-bin/bench_cache_policy", "record", stand_in("flash"), MODELS / "trace", share]
        subprocess.run([str(part) for part in record], check=True)


def calibration() -> None:
    with serve("flash", vram_budget="16GiB") as daemon:
        started = time.perf_counter()
        print(daemon.ctl("calibrate"))
        print(f"Calibration took {time.perf_counter() - started:.0f} s")


def small() -> None:
    with serve("35b", vram_budget="10.5GiB") as daemon:
        print_speed("35B at 10.5 GiB", daemon)
        daemon.text = range(100000, 100000)  # past the ids that `stratactl bench` has used
        print_prefills("35B at 10.5 GiB", daemon, 4096, 512)
    with serve("35b") as daemon:
        print_speed("35B all resident", daemon)


def cpu_kernels() -> None:
    subprocess.run([BUILD / "test-bin/bench_cpu_kernels"], check=True)


SUITES: dict[str, Callable[[], None]] = {
    "flash": flash,
    "flash-prefill": flash_prefill,
    "long-context": long_context,
    "longest-context": longest_context,
    "overlap": overlap,
    "callbacks": callbacks,
    "policy": policy,
    "calibration": calibration,
    "35b": small,
    "cpu-kernels": cpu_kernels,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; all by default")
    names = parser.parse_args().suites or SUITES
    if unknown := set(names) - set(SUITES):
        parser.error(f"there is no suite {', '.join(sorted(unknown))}")
    for name in names:
        SUITES[name]()


if __name__ == "__main__":
    main()
