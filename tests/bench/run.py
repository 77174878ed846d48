"""Measures the figures of docs/benchmarks.md on stand-in models."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import constrained
import headline
import speeds
import tiers
import windows
from comparison import compare, compare_decode
from headline import Case
from results import Results
from rig import BUILD, FAMILY_BUDGETS, HEADLINE_BUDGETS, Bench, Shard, is_written


class Part(NamedTuple):
    model: str | None  # the stand-in that it needs
    measure: Callable[[Bench], None]
    includes: str | None = None  # a part that it makes needless


def against_the_peer(model: str, *other_budgets: float) -> Part:
    def measure(bench: Bench) -> None:
        compare(bench, model, HEADLINE_BUDGETS[model], *other_budgets)

    return Part(model, measure, f"peer/{model}" if other_budgets else None)


def of_case(measure: Callable[..., None], case: Case, **options: bool) -> Part:
    return Part(case.model, lambda bench: measure(bench, case, **options))


FLASH = Case("flash", 16)
DESKTOP = Case("flash", 12, desktop=True)

PARTS = {
    "cpu-kernels": Part(None, speeds.cpu_kernels),
    "35b": Part("35b", speeds.small),
    "headline/35b": of_case(headline.speeds, Case("35b", None)),
    "headline/35b-desktop": of_case(headline.speeds, Case("35b", 10.5, desktop=True)),
    "peer/35b": against_the_peer("35b"),
    "budgets/35b": against_the_peer("35b", 12, 16, 20),
    "peer/35b-resident": Part("35b", lambda bench: compare(bench, "35b", None)),
    "images": Part("35b", speeds.images),
    "batch": Part("35b", windows.batch),
    "window/35b": Part("35b", lambda bench: windows.window(bench, "35b")),
    "drafts/35b": Part("35b", lambda bench: windows.drafts(bench, "35b")),
    "constraints/35b": Part("35b", lambda bench: constrained.measure(bench, "35b")),
    "flash": Part("flash", speeds.flash),
    "headline/flash": of_case(headline.speeds, FLASH),
    "headline/desktop": of_case(headline.speeds, DESKTOP),
    "headline/drafts": of_case(headline.drafts, Case("flash", 32)),
    "headline/drafts-desktop": of_case(headline.drafts, DESKTOP),
    "headline/flash-disk": of_case(headline.speeds, replace(FLASH, on_disk=Shard.NGRAMS)),
    "headline/desktop-disk": of_case(headline.speeds, replace(DESKTOP, on_disk=Shard.NGRAMS)),
    "headline/stages": of_case(headline.speeds, Case("flash", 8, stages=2)),
    "fused/flash": of_case(headline.fused, FLASH),
    "fused/desktop": of_case(headline.fused, DESKTOP),
    "interruptions": of_case(headline.interruptions, DESKTOP),
    "peer/flash": against_the_peer("flash"),
    "budgets/flash": against_the_peer("flash", 12, 24, 32),
    "window/flash": Part("flash", lambda bench: windows.window(bench, "flash")),
    "drafts/flash": Part("flash", lambda bench: windows.drafts(bench, "flash")),
    "constraints/flash": Part("flash", lambda bench: constrained.measure(bench, "flash")),
    "flash-prefill": Part("flash", speeds.flash_prefill),
    "long-context": Part("flash", speeds.long_context),
    "restore": Part("flash", speeds.restore),
    "longest-context": Part("flash", speeds.longest_context),
    "overlap": Part("flash", speeds.overlap),
    "callbacks": Part("flash", speeds.callbacks),
    "policy": Part("flash", speeds.policy),
    "calibration/flash": of_case(headline.calibration, FLASH, shared_link=False),
    "calibration/desktop": of_case(headline.calibration, DESKTOP, shared_link=False),
    "calibration/flash-shared": of_case(headline.calibration, FLASH, shared_link=True),
    "calibration/desktop-shared": of_case(headline.calibration, DESKTOP, shared_link=True),
    "tiers/disk": Part("flash", tiers.disk),
    "tiers/n-grams": Part("flash", tiers.ngrams),
    "tiers/small-card": Part("flash", tiers.small_card),
    "tiers/lone-request": Part("flash", tiers.lone_request),
    "tiers/experts": Part("flash", tiers.experts),
} | {
    f"families/{model}": Part(model, partial(compare_decode, model=model, budget=budget))
    for model, budget in FAMILY_BUDGETS.items()
}


def parts_of(name: str) -> list[str]:
    return [part for part in PARTS if name in (part, part.partition("/")[0])]


def in_order(names: list[str]) -> list[str]:
    """Each stand-in is written once at most: the one that is there comes first."""
    chosen = {part for name in names for part in parts_of(name)}
    needed = [part for part in PARTS if part in chosen - {PARTS[other].includes for other in chosen}]
    return sorted(needed, key=lambda part: (model := PARTS[part].model) is not None and not is_written(model))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE[/PART]", help=f"of {', '.join(PARTS)}; all by default"
    )
    parser.add_argument(
        "--out", type=Path, default=BUILD / "bench", metavar="FOLDER", help="for results.json and peer.log"
    )
    parser.add_argument(
        "--runs", type=int, choices=range(1, 7), default=3, help="in each quarter of an A B B A (default: 3)"
    )
    parser.add_argument(
        "--cache-only", action="store_true", help="do not also try the peer without its expert cache"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.suites if not parts_of(name)]:
        parser.error(f"there is no suite {', '.join(unknown)}; choose from {', '.join(PARTS)}")

    results = Results(arguments.out)
    for part in in_order(arguments.suites or list(PARTS)):
        with results.attempt(part):
            PARTS[part].measure(Bench(results, arguments.runs, arguments.cache_only))
    if results.failures:
        sys.exit(f"Failed: {', '.join(results.failures)}")


if __name__ == "__main__":
    main()
