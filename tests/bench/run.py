"""Measures the figures of docs/benchmarks.md on stand-in models, and prints one line for each."""

import argparse
import subprocess
from collections.abc import Callable

from rig import BUILD, GIB, Daemon, serve, vram_in_use


def print_speed(label: str, daemon: Daemon) -> None:
    result = daemon.bench()
    rates = [run["decode_tokens_per_second"] for run in result["runs"]]
    print(
        f"{label}: decode {result['decode_tokens_per_second']:.1f} tokens/s ({min(rates):.1f} to {max(rates):.1f}), "
        f"prefill {result['prefill_tokens_per_second']:.0f}, hits {result['hit_rate']:.1%}"
    )


def print_memory(daemon: Daemon) -> None:
    status = daemon.report("status")
    backend = status["backend"]
    experts = next(use["bytes"] for use in backend["ram"] if use["name"] == "experts")
    print(
        f"  {backend['device_name']}, ready in {status['load_seconds']:.1f} s, "
        f"{backend['resident_experts'] / backend['experts']:.1%} of the experts resident, "
        f"pcie-frac {backend['pcie_frac']:.2f}, VRAM {vram_in_use() / GIB:.2f} GiB, "
        f"anonymous RAM {(status['anonymous_bytes'] - experts) / GIB:.2f} GiB beyond the experts"
    )


def measure(model: str, label: str, **settings: object) -> None:
    with serve(model, **settings) as daemon:
        print_speed(label, daemon)
        print_memory(daemon)


def flash() -> None:
    measure("flash", "Flash at 16 GiB", vram_budget="16GiB")


def desktop() -> None:
    measure(
        "flash", "Flash at 16 GiB, no PCIe share, 6 workers", vram_budget="16GiB", pcie_frac=0, pool_workers=6
    )


def small() -> None:
    measure("35b", "35B at 10.5 GiB", vram_budget="10.5GiB")
    measure("35b", "35B all resident")


def cpu_kernels() -> None:
    subprocess.run([BUILD / "test-bin/bench_cpu_kernels"], check=True)


SUITES: dict[str, Callable[[], None]] = {
    "flash": flash,
    "desktop": desktop,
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
