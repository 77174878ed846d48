"""Many clients send mixed requests to one daemon, while its settings change.

Every reply must be accounted for, and memory, descriptors and threads must not grow.
Other flags, such as --device cuda --batch 4, go to the daemon.
"""

import argparse
import os
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from typing import NamedTuple

from harness import ROOT, Daemon, wait_for
from models import Models
from traffic import SETTINGS, Traffic

TINY_MODEL = ("--format", "Q8_0", "--template", ROOT / "tests/unit/text/templates/Qwen3.jinja")
ROUNDS = 10
REQUESTS_PER_CHANGE = 50
# The allocator keeps more or less after a round, so the least of the last three is compared with the most
# of the first three. Over 10,000 requests, this much is 150 bytes for each in between.
ALLOWED_GROWTH_BYTES = 1 << 20


class Holdings(NamedTuple):
    memory_bytes: int
    descriptors: int
    threads: int


def holdings_at_rest(daemon):
    """With the prompt cache empty, and the other settings as they were at the start."""

    def idle():
        status = daemon.status()
        return not status["running"] and not status["queue"]["waiting"]

    def count(what):
        return len(os.listdir(f"/proc/{daemon.process.pid}/{what}"))

    wait_for(idle, "the last requests to end")
    daemon.post("/control/reset", {"names": list(SETTINGS)})
    daemon.post("/control/set", {"prompt-cache": "off"})
    with daemon.begin("GET", "/health") as connection:  # Earlier ones are closed by now, and this one is not.
        connection.getresponse().read()
        descriptors = count("fd")
    holdings = Holdings(daemon.status()["anonymous_bytes"], descriptors, count("task"))
    daemon.post("/control/set", {"prompt-cache": "64MiB"})
    return holdings


def check_accounts(endings, totals):
    """A cancelled request may have finished first, and an abandoned one may never have been queued."""
    answered = endings["answered"] + endings["answered as known"]
    unexplained = totals["completed"] + totals["cancelled"] - answered - endings["cancelled"]
    assert totals["failed"] == 0, "requests failed"
    assert totals["completed"] >= answered and 0 <= unexplained <= endings["abandoned"], "the counts differ"


def check_growth(history):
    for name, allowed in zip(Holdings._fields, (ALLOWED_GROWTH_BYTES, 0, 0), strict=True):
        values = [getattr(holdings, name) for holdings in history]
        assert min(values[-3:]) <= max(values[:3]) + allowed, f"{name} grew: {values}"


def soak(daemon, options):
    traffic = Traffic(daemon)
    before = daemon.status()["totals"]

    def act(number):
        random = Random(f"{options.seed} {number}")
        if number % REQUESTS_PER_CHANGE == 0:
            traffic.change_settings(random)
        return traffic.any_request(random)

    endings, history, start = Counter(), [], time.monotonic()
    print("requests  seconds  memory (MiB)  descriptors  threads")
    with ThreadPoolExecutor(options.clients) as clients:
        for done in range(1, ROUNDS + 1):
            endings.update(clients.map(act, range(endings.total(), options.requests * done // ROUNDS)))
            history.append(now := holdings_at_rest(daemon))
            print(
                f"{endings.total():8} {time.monotonic() - start:8.0f} {now.memory_bytes / 2**20:13.2f}"
                f" {now.descriptors:12} {now.threads:8}"
            )

    totals = {name: value - before[name] for name, value in daemon.status()["totals"].items()}
    print("clients:", ", ".join(f"{count} {ending}" for ending, count in endings.most_common()))
    print("daemon:", ", ".join(f"{totals[name]} {name}" for name in ("completed", "cancelled", "failed")))
    check_accounts(endings, totals)
    check_growth(history)


def main():
    parser = argparse.ArgumentParser("tests/soak/run", description=__doc__, allow_abbrev=False)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument(
        "--model", help="a GGUF file with a Qwen chat template; by default a tiny, random one"
    )
    parser.add_argument("--seed", type=int, default=1)
    options, flags = parser.parse_known_args()

    with tempfile.TemporaryDirectory(prefix="strata-") as name:
        folder = Path(name)
        model = options.model or Models(lambda: folder / "tiny.gguf").seeded(*TINY_MODEL)
        daemon = Daemon(folder, model, "--context", 2048, *flags)
        try:
            soak(daemon.wait_until_ready(), options)
            assert daemon.stop() == 0
        except BaseException:
            print(daemon.log()[-4000:])
            raise
        finally:
            daemon.process.kill()
    print("passed")


if __name__ == "__main__":
    main()
