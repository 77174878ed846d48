"""A daemon that names the same card several times. `make gpu-test` runs these."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from ctl_harness import stratactl

pytestmark = pytest.mark.skipif(os.environ.get("STRATA_DEVICE") != "cuda", reason="needs a GPU")

TWO = ("--device", "cuda:0,cuda:0", "--vram-budget", "3GiB")
FLAGS = ("--prefill-chunk", 64, "--expert-cache", 8)
REQUEST = {"max_tokens": 60, "temperature": 1, "seed": 3, "logprobs": 1, "ignore_eos": True}
PROMPTS = [f"Story {number}. " + "It goes on and on. " * 15 * number for number in range(1, 4)]


def conversations(daemon):
    """Three at once, each with a second turn from the prompt cache."""

    def converse(prompt):
        return [daemon.complete(text, **REQUEST) for text in (prompt, prompt + "And then?")]

    with ThreadPoolExecutor() as pool:
        return list(pool.map(converse, PROMPTS))


def test_two_stages_answer_as_one_card_does_before_and_after_a_calibration(start_roomy):
    expected = conversations(start_roomy(*FLAGS))
    daemon = start_roomy(*FLAGS, *TWO)
    assert conversations(daemon) == expected
    assert daemon.status()["totals"]["cached_tokens"] > 0

    before = daemon.complete("A short one.", **REQUEST, cache_prompt=False)
    result = stratactl("--socket", daemon.socket, "calibrate", "--seconds", 2, "--json")
    assert json.loads(result.stdout)["tokens_compared"] > 0
    assert daemon.complete("A short one.", **REQUEST, cache_prompt=False) == before


def test_the_reports_show_each_card(start_roomy):
    daemon = start_roomy(*FLAGS, *TWO)
    daemon.complete("Some experts get warm.", **REQUEST)
    backend = daemon.status()["backend"]
    first, second = backend["cards"]
    assert (first["first_layer"], second["first_layer"]) == (0, first["layers"])
    assert first["layers"] + second["layers"] == len(daemon.get("/control/residency")["layers"])
    assert backend["vram_budget_bytes"] == 2 * second["vram_budget_bytes"] == 6 << 30

    metrics = daemon.request("GET", "/metrics").body.decode()
    residents = re.findall(r'(?m)^strata_card_resident_experts\{stage="\d",device="cuda:0"\} (\d+)$', metrics)
    assert list(map(int, residents)) == [first["resident_experts"], second["resident_experts"]]
    for command in ("status", "residency"):
        assert stratactl("--socket", daemon.socket, command).stdout.count("experts in VRAM;") == 2

    stratactl("--socket", daemon.socket, "unload")
    assert [(card["vram"], card["resident_experts"]) for card in daemon.status()["backend"]["cards"]] == [
        ([], 0)
    ] * 2
    daemon.complete("It loads again.", **REQUEST)
