"""Strata against llama.cpp, on the same tokens and with the same VRAM.

The order is Strata, the peer twice, Strata, each with a new process or context and a warm-up. The engines
never run side by side: two do not fit in RAM with Flash, and the driver counts VRAM for the whole card.

The peer gets its best settings for decoding and its best for prefill, though it cannot have both at once: a
large ubatch reads prompts faster and leaves less VRAM for experts.
"""

import contextlib
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import accumulate
from statistics import median

from limits import Limits
from peer import Loading, Peer, Setup, host_bytes_by_layer
from results import Results, spread
from rig import GIB, Bench, budget_setting, is_dense, serve, vram_in_use
from workload import PROMPT_TOKENS, Job

Budget = float | None  # GiB, or enough for the whole model

DECODE_UBATCH = 512  # its default
CPU_SHARES = (0, 0.5, 0.95)  # those that its own tuning script tries
WARM_TOKENS = 128  # They fill its cache, which prompts read from but never change.
TRIAL = Job(100000, 8, 2 * WARM_TOKENS)
DENSE_REPLY_TOKENS = 64  # Every step of a dense model takes the same time.


@dataclass
class Series:
    """One speed of one engine with one setup."""

    halves: list[list[float]] = field(default_factory=list)
    vram_bytes: int = 0

    def add(self, rates: list[float]) -> None:
        """Call it while the engine still holds its memory."""
        self.halves.append(rates)
        self.vram_bytes = max(self.vram_bytes, vram_in_use())

    @property
    def rates(self) -> list[float]:
        return [rate for half in self.halves for rate in half]

    @property
    def noise(self) -> float | None:
        """A/A: how far the halves, which get the same tokens, differ."""
        first, *others = map(median, self.halves)
        return abs(first / others[0] - 1) if others else None


class Point:
    """Both engines at one budget. A figure is saved again whenever it gains runs."""

    def __init__(
        self, results: Results, model: str, budget: Budget, runs: int, limits: Limits | None
    ) -> None:
        self.results, self.model, self.budget, self.limits = results, model, budget, limits
        self.name = f"comparison/{model}/{'resident' if budget is None else budget_setting(budget)}"
        jobs = [Job.numbered(number) for number in range(runs + 1)]
        if is_dense(model):
            jobs = [replace(job, reply_tokens=DENSE_REPLY_TOKENS) for job in jobs]
        self.warm_up, *self.jobs = jobs
        self.series: dict[tuple[str, str], dict[str, Series]] = defaultdict(lambda: defaultdict(Series))
        self.bounds: dict[str, float] = {}  # by phase, in tokens/s

    def set_bounds(self, hit_rate: float, resident: float) -> None:
        """Both engines are held against the limit that Strata's cache would allow."""
        if self.limits:
            self.bounds["decode"] = self.limits.decode(self.model, hit_rate)
            self.bounds["prefill"] = self.limits.prefill(self.model, resident)

    def add(self, engine: str, phase: str, settings: str, rates: list[float]) -> None:
        tried = self.series[engine, phase]
        tried[settings].add(rates)
        settings, best = max(tried.items(), key=lambda entry: median(entry[1].rates))
        rate, bound = median(best.rates), self.bounds.get(phase)
        text = f"{spread(best.rates)} tokens/s in {best.vram_bytes / GIB:.2f} GiB"
        text += f", A/A {best.noise:.1%}" if best.noise is not None else ""
        text += f", {rate / bound:.0%} of the limit of {bound:.0f}" if bound else ""
        self.results.add(
            f"{self.name}/{engine}/{phase}",
            f"{text}; {settings}",
            model=self.model,
            budget_gib=self.budget,
            engine=engine,
            phase=phase,
            rate=rate,
            limit=bound,
            noise=best.noise,
            vram_bytes=best.vram_bytes,
            settings=settings,
            tried={name: series.halves for name, series in tried.items()},
        )

    def conclude(self) -> None:
        for phase in ("decode", "prefill"):
            ours, theirs = (self.series[engine, phase].values() for engine in ("strata", "peer"))
            if ours and theirs:
                our, their = (max(median(series.rates) for series in side) for side in (ours, theirs))
                text = f"{our:.1f} against {their:.1f} tokens/s, {our / their:.2f} times the peer"
                self.results.add(f"{self.name}/{phase}", text, ratio=our / their)


def measure_strata(point: Point) -> None:
    """With the prompt cache on, as apps have it. The jobs share no prefix, so it is only a cost."""
    with serve(point.model, vram_budget=budget_setting(point.budget)) as daemon:
        daemon.run(point.warm_up, cache_prompt=True)
        before = daemon.report("status")["backend"]["expert_counts"]
        timings = [daemon.run(job, cache_prompt=True) for job in point.jobs]
        if cached := max(timing.cached_tokens for timing in timings):
            raise RuntimeError(f"the prompt cache had {cached} tokens of a new prompt")
        backend = daemon.report("status")["backend"]
        uses = {source: count - before[source] for source, count in backend["expert_counts"].items()}
        hit_rate, resident = (
            uses["hits"] / sum(uses.values()),
            backend["resident_experts"] / backend["experts"],
        )
        if point.budget is None and resident < 1:
            raise RuntimeError(f"only {resident:.0%} of the experts fit on this card")
        text = f"{resident:.1%} resident, {hit_rate:.1%} hits"
        point.results.add(f"{point.name}/strata/cache", text, resident=resident, hit_rate=hit_rate)
        point.set_bounds(hit_rate, resident)
        point.add("strata", "decode", "the defaults", [timing.decode_rate for timing in timings])
        point.add("strata", "prefill", "the defaults", [timing.prefill_rate for timing in timings])


class PeerTrials:
    """Looks for the peer's best settings on one model, and measures it with them."""

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.layer_experts = host_bytes_by_layer(peer.model)
        self.overheads: dict[int, int] = {}  # by ubatch: the VRAM that holds no routed expert
        self.best = Setup(Loading(len(self.layer_experts)), DECODE_UBATCH)  # for decoding with a cache
        self.best_rate = 0.0

    def room(self, budget: float, ubatch: int) -> int:
        """What a budget leaves for experts, going by a first context that has done each kind of work."""
        if ubatch not in self.overheads:
            cache_bytes = 0 if is_dense(self.peer.model) else GIB
            self.peer.open(replace(self.best, ubatch=ubatch, cache_bytes=cache_bytes))
            self.peer.run(replace(TRIAL, prompt_tokens=ubatch, reply_tokens=8))
            self.overheads[ubatch] = vram_in_use() - cache_bytes
        room = round(budget * GIB) - self.overheads[ubatch]
        if room <= 0:
            raise RuntimeError(
                f"with -ub {ubatch} it needs {self.overheads[ubatch] / GIB:.1f} GiB for the rest"
            )
        return room

    def cached(self, budget: float, ubatch: int) -> Setup:
        return replace(self.best, ubatch=ubatch, cache_bytes=self.room(budget, ubatch))

    def uncached(self, budget: float, ubatch: int) -> Setup:
        room = self.room(budget, ubatch)
        on_the_gpu = sum(total <= room for total in accumulate(reversed(self.layer_experts)))
        return Setup(Loading(len(self.layer_experts) - on_the_gpu), ubatch)

    def trial(self, point: Point, setup: Setup) -> float:
        """A short decode, of which the second half is timed."""
        job = TRIAL if setup.cache_bytes else replace(TRIAL, reply_tokens=TRIAL.reply_tokens // 4)
        self.peer.open(setup)
        timing = self.peer.run(job)
        rate = replace(timing, arrivals=timing.arrivals[job.reply_tokens // 2 :]).decode_rate
        point.results.add(f"{point.name}/peer/trial {setup}", f"decode {rate:.1f} tokens/s", trial_rate=rate)
        return rate

    def consider(self, point: Point, setup: Setup) -> None:
        with point.results.attempt(f"{point.name}/peer/trial {setup}"):
            if (rate := self.trial(point, setup)) > self.best_rate:
                self.best, self.best_rate = setup, rate

    def tune_threads(self, point: Point) -> None:
        self.consider(point, replace(self.best, threads=max(1, self.best.threads // 2)))

    def tune_cache(self, point: Point, budget: float) -> None:
        for share in CPU_SHARES:
            self.consider(point, replace(self.cached(budget, DECODE_UBATCH), cpu_share=share))
        self.tune_threads(point)

    def measure(self, point: Point, setup: Setup, *phases: str) -> None:
        """The warm-up is the end of Strata's, with a prompt of one ubatch."""
        full = point.warm_up
        warm_tokens = 8 if not setup.cache_bytes else 2 * WARM_TOKENS if "decode" in phases else WARM_TOKENS
        skipped = full.prompt_tokens + full.reply_tokens - setup.ubatch - warm_tokens
        self.peer.open(setup)
        self.peer.run(Job(full.first + skipped, setup.ubatch, warm_tokens))
        timings = [
            self.peer.run(job if "decode" in phases else replace(job, reply_tokens=1)) for job in point.jobs
        ]
        for phase in phases:
            rates = [timing.decode_rate if phase == "decode" else timing.prefill_rate for timing in timings]
            point.results.say(f"  {phase} {spread(rates)} with {setup}")
            point.add("peer", phase, str(setup), rates)

    def with_cache(self, point: Point, budget: float) -> None:
        with point.results.attempt(f"{point.name}/peer/decode"):
            self.measure(point, self.cached(budget, DECODE_UBATCH), "decode", "prefill")
        with point.results.attempt(f"{point.name}/peer/prefill"):
            self.measure(point, self.cached(budget, PROMPT_TOKENS), "prefill")

    def without_cache(self, point: Point, budget: float) -> None:
        """Whole layers on the GPU, which may read prompts faster. Decoding is measured if it comes near."""
        setup = self.uncached(budget, PROMPT_TOKENS)
        phases = ("decode", "prefill") if self.trial(point, setup) > 0.9 * self.best_rate else ("prefill",)
        for _ in range(2):
            self.measure(point, setup, *phases)

    def best_decode(self, point: Point, budget: float) -> None:
        """With its expert cache, and with whole layers on the GPU if that is faster in a trial."""
        if not is_dense(point.model):
            self.tune_cache(point, budget)
            self.measure(point, self.best, "decode")
        self.consider(point, self.uncached(budget, DECODE_UBATCH))
        if not self.best.cache_bytes:
            self.tune_threads(point)
            self.measure(point, self.best, "decode")

    def resident(self, point: Point) -> None:
        for branches in (False, True):
            with point.results.attempt(f"{point.name}/peer/branches {branches}"):
                for _ in range(2):
                    self.measure(point, Setup(Loading(0, branches), PROMPT_TOKENS), "decode", "prefill")


def measure_peer(headline: Point, others: list[Point], uncached: bool) -> None:
    results = headline.results
    with contextlib.closing(Peer(headline.model, results)) as peer:
        trials = PeerTrials(peer)
        if headline.budget is None:
            trials.resident(headline)
            return
        trials.tune_cache(headline, headline.budget)
        for point in (headline, *others, headline):
            assert point.budget is not None
            trials.with_cache(point, point.budget)
        if uncached:
            trials.without_cache(headline, headline.budget)


def compare(bench: Bench, model: str, headline_budget: Budget, *other_budgets: float) -> None:
    """The other budgets get one half each, with fewer runs and the settings that won at the headline's."""
    results, limits = bench.results, None
    with results.attempt("limits"):
        limits = Limits.measure(results)
    headline = Point(results, model, headline_budget, bench.runs, limits)
    others = [Point(results, model, budget, (bench.runs + 1) // 2, limits) for budget in other_budgets]

    def strata(point: Point) -> None:
        with results.attempt(f"{point.name}/strata"):
            measure_strata(point)

    for point in (headline, *others):
        strata(point)
    with results.attempt(f"{headline.name}/peer"):
        measure_peer(headline, others, uncached=not bench.cache_only)
    strata(headline)
    for point in (*others, headline):
        point.conclude()


def compare_decode(bench: Bench, model: str, budget: float) -> None:
    """A shorter comparison, in which each engine runs once."""
    point = Point(bench.results, model, budget, bench.runs, None)
    measure_strata(point)
    with contextlib.closing(Peer(model, bench.results)) as peer:
        PeerTrials(peer).best_decode(point, budget)
    point.conclude()
