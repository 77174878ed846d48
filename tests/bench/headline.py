"""Decoding, prompts and short turns, on the whole machine and in the desktop profile."""

import contextlib
import json
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

from results import spread
from rig import BUILD, Bench, Daemon, Shard, budget_setting, draft_layer, send, serve
from workload import DECODE_TOKENS, PROMPT_TOKENS, Job

TURN_TOKENS = (16, 100, 200, 500, 1000)
TURN_REPLY_TOKENS = 32
LONG_PROMPT = 16384


@dataclass(frozen=True)
class Case:
    model: str
    gib: float | None  # None holds the whole model
    desktop: bool = False
    on_disk: Shard | None = None
    stages: int = 1  # on one card, each with `gib`

    def __str__(self) -> str:
        budget = "resident" if self.gib is None else budget_setting(self.gib)
        notes = {
            f"{self.stages} stages": self.stages > 1,
            "desktop": self.desktop,
            "n-grams on disk": self.on_disk,
        }
        return ", ".join([f"{self.model}/{budget}", *(note for note, holds in notes.items() if holds)])

    def serve(self, **settings: object) -> contextlib.AbstractContextManager[Daemon]:
        card = {"device": ",".join(["cuda:0"] * self.stages), "vram_budget": budget_setting(self.gib)}
        return serve(self.model, self.on_disk, self.desktop, **card, **settings)


def turn_ms(daemon: Daemon, tokens: int) -> float:
    timing = daemon.extend(tokens, TURN_REPLY_TOKENS)
    return 1000 * (timing.arrivals[0] - timing.sent)


def speeds(bench: Bench, case: Case) -> None:
    with case.serve() as daemon:
        daemon.start(PROMPT_TOKENS, DECODE_TOKENS)
        timings = [daemon.start(PROMPT_TOKENS, DECODE_TOKENS) for _ in range(bench.runs)]
        figures = {"decode": [t.decode_rate for t in timings], "prefill": [t.prefill_rate for t in timings]}
        for _ in range(bench.runs):
            daemon.start(PROMPT_TOKENS // 2, TURN_REPLY_TOKENS)
            for tokens in TURN_TOKENS:
                figures.setdefault(f"ms for {tokens}", []).append(turn_ms(daemon, tokens))
        text = ", ".join(f"{figure} {spread(values)}" for figure, values in figures.items())
        bench.results.add(f"headline/{case}", text, figures=figures, status=daemon.report("status"))


def drafts(bench: Bench, case: Case) -> None:
    with case.serve(draft_model=draft_layer(case.model, right=0.75), spec=None) as daemon:
        rates = [daemon.start(PROMPT_TOKENS, DECODE_TOKENS).decode_rate for _ in range(1 + bench.runs)][1:]
        totals = daemon.report("status")["totals"]
        daemon.set(spec=0)
        plain = [daemon.start(PROMPT_TOKENS, DECODE_TOKENS).decode_rate for _ in range(bench.runs)]
        kept = f"{totals['accepted_tokens']} of {totals['drafted_tokens']} drafts kept"
        text = f"{spread(rates)} against {spread(plain)} without; {kept}"
        bench.results.add(
            f"headline/{case}, a draft layer that is right 3 times in 4", text, rates=rates, plain=plain
        )


def fused(bench: Bench, case: Case) -> None:
    rates: dict[str, list[float]] = {"on": [], "off": []}
    with case.serve() as daemon:
        daemon.start(PROMPT_TOKENS, 8)
        for arm in ("on", "off", "off", "on"):
            daemon.set(pf_fused=arm)
            rates[arm].append(daemon.start(PROMPT_TOKENS, 8).prefill_rate)
    text = f"{spread(rates['on'])} against {spread(rates['off'])} without"
    bench.results.add(f"fused/{case}", text, rates=rates)


def interruptions(bench: Bench, case: Case) -> None:
    """How long a long prompt holds up a reply, a short prompt and its own cancellation."""

    def long_job(number: int) -> Job:
        return Job(20000 + number * LONG_PROMPT, LONG_PROMPT, 1)

    with case.serve(batch=2, context=LONG_PROMPT + 256) as daemon, ThreadPoolExecutor(1) as pool:
        alone = daemon.run(long_job(0), cache_prompt=True).prefill_rate
        long = pool.submit(daemon.run, long_job(1), True)
        time.sleep(0.5)
        reply = daemon.start(8, 256)
        first, gap = reply.arrivals[0] - reply.sent, max(b - a for a, b in pairwise(reply.arrivals))
        long.result()

        cancellations = []
        for number in range(2, 2 + bench.runs):
            body = json.dumps({"prompt": long_job(number).prompt, "max_tokens": 1}).encode()
            with contextlib.closing(send(daemon.socket, "/v1/completions", body)):
                time.sleep(0.45 * number)
            closed = time.monotonic()
            while daemon.report("status")["totals"]["cancelled"] < number - 1:
                time.sleep(0.005)
            cancellations.append(time.monotonic() - closed)
        text = (
            f"a short prompt waits {first:.2f} s, its reply up to {gap:.2f} s, and a cancellation "
            f"takes up to {max(cancellations):.2f} s; alone it is read at {alone:.0f} tokens/s"
        )
        bench.results.add(f"interruptions/{case}", text, first=first, gap=gap, cancellations=cancellations)


@contextlib.contextmanager
def another_copy() -> Iterator[None]:
    """Another process copies to the GPU without a pause, which takes half of the link from a copy of ours."""
    with subprocess.Popen([BUILD / "test-bin/bench_link_load"]) as process:
        try:
            yield
        finally:
            process.terminate()


def calibration(bench: Bench, case: Case, shared_link: bool) -> None:
    with another_copy() if shared_link else contextlib.nullcontext(), case.serve() as daemon:
        started = time.monotonic()
        text = daemon.ctl("calibrate")
        seconds = time.monotonic() - started
        name = f"calibration/{case}" + ", the link shared" * shared_link
        bench.results.add(name, f"took {seconds:.0f} s\n{text}", seconds=seconds)
