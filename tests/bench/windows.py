"""Steps of several rows: requests that decode together, and drafts."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import median

from results import spread
from rig import HEADLINE_BUDGETS, Bench, Daemon, budget_setting, draft_layer, output_of, serve, stand_in
from workload import Job, Timing

HEAD_START = 128  # tokens that a request may decode while another's prompt is read
MISLEADING_RUN = 6  # ids, which is enough for prompt lookup to trust a match


def run_all(daemon: Daemon, jobs: list[Job]) -> list[Timing]:
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(daemon.run, jobs))


def together(daemon: Daemon, jobs: list[Job]) -> float:
    """Tokens a second in all, from the last request's first token until the first request ends."""
    longer = [replace(job, reply_tokens=job.reply_tokens + HEAD_START * (len(jobs) - 1)) for job in jobs]
    replies = [timing.arrivals for timing in run_all(daemon, longer)]
    start, end = max(reply[0] for reply in replies), min(reply[-1] for reply in replies)
    if end <= start:
        raise RuntimeError(f"the {len(jobs)} requests never all decoded at once")
    return sum(start < arrival <= end for reply in replies for arrival in reply) / (end - start)


def batch(bench: Bench) -> None:
    alone: dict[int, list[float]] = {1: [], 4: []}

    def measure_alone(daemon: Daemon, limit: int) -> None:
        daemon.run(Job.numbered(0))
        alone[limit] += [daemon.run(Job.numbered(1 + run)).decode_rate for run in range(bench.runs)]

    def measure_together(daemon: Daemon, count: int) -> None:
        with bench.results.attempt(f"batch/{count} requests"):
            run_all(daemon, [Job(200000 + 1000 * n, 8, 128) for n in range(count)])
            rounds = [[Job.numbered(run * count + n) for n in range(count)] for run in range(bench.runs)]
            rates = [together(daemon, jobs) for jobs in rounds]
            bench.results.add(f"batch/{count} requests", f"{spread(rates)} tokens/s in all", rates=rates)

    with serve("35b", batch=1) as daemon:
        measure_alone(daemon, 1)
    with serve("35b", batch=4) as daemon:
        measure_alone(daemon, 4)
        measure_together(daemon, 4)
        measure_together(daemon, 2)
        measure_alone(daemon, 4)
    with serve("35b", batch=1) as daemon:
        measure_alone(daemon, 1)
    text = f"{spread(alone[4])} tokens/s with batch 4, {spread(alone[1])} with batch 1"
    bench.results.add("batch/a lone request", text, rates=alone)
    with serve("35b", batch=8) as daemon:
        measure_together(daemon, 8)


def window(bench: Bench, model: str) -> None:
    seconds = json.loads(output_of("bench_window", stand_in(model)))
    costs = ", ".join(f"{rows}: {cost / seconds[0]:.2f}" for rows, cost in enumerate(seconds[1:], 2))
    text = f"one row takes {1000 * seconds[0]:.2f} ms; more rows, as a multiple of that: {costs}"
    bench.results.add(f"window/{model}", text, seconds_by_rows=seconds)


def misleading_prompt(job: Job) -> list[int]:
    """Opens with the reply in short runs, each followed by ids that the model will not give."""
    prompt, reply = job.prompt, job.reply
    bait = []
    for at in range(0, len(reply), 2 * MISLEADING_RUN):
        bait += reply[at : at + MISLEADING_RUN] + prompt[at : at + MISLEADING_RUN]
    return bait + prompt[len(bait) :]


def drafts(bench: Bench, model: str) -> None:
    """What drafting costs with little to gain."""

    def compare(daemon: Daemon, case: str, misleading: bool = False) -> None:
        rates: dict[str, list[float]] = {"off": [], "on": []}
        daemon.run(Job.numbered(0))
        for arm in ("off", "on", "on", "off"):
            daemon.ctl(*(("set", "spec=0") if arm == "off" else ("reset", "spec")))
            daemon.run(replace(Job.numbered(0), prompt_tokens=8, reply_tokens=256))
            for job in map(Job.numbered, range(1, bench.runs + 1)):
                prompt = misleading_prompt(job) if misleading else job.prompt
                rates[arm].append(daemon.complete(prompt, job.reply).decode_rate)
        change = sum(rates["on"]) / sum(rates["off"]) - 1
        noise = abs(median(rates["off"][: bench.runs]) / median(rates["off"][bench.runs :]) - 1)
        text = (
            f"{change:+.1%}: {spread(rates['on'])} against {spread(rates['off'])} tokens/s, A/A {noise:.1%}"
        )
        bench.results.add(f"drafts/{model}/{case}", text, change=change, noise=noise, rates=rates)

    settings = {"vram_budget": budget_setting(HEADLINE_BUDGETS[model]), "spec": None}
    with bench.results.attempt(f"drafts/{model}/lookup"), serve(model, **settings) as daemon:
        compare(daemon, "nothing to look up")
        compare(daemon, "a misleading prompt", misleading=True)
    with serve(model, draft_model=draft_layer(model, right=0), **settings) as daemon:
        compare(daemon, "a wrong draft layer")
