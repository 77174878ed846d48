"""What only a daemon on a GPU shows. `make gpu-test` runs these."""

import os
import subprocess

import pytest
from harness import wait_for

pytestmark = pytest.mark.skipif(os.environ.get("STRATA_DEVICE") != "cuda", reason="needs a GPU")


def masks_of(role, report):
    return [thread["cpus"] for thread in report["threads"] if thread["role"] == role]


def test_the_warmed_callback_worker_stays_off_the_decode_core(start_daemon, seeded_model):
    report = start_daemon(seeded_model).get("/control/threads")
    assert masks_of("cuda-callback", report) == [report["plan"]["housekeeping"]]
    assert masks_of("decode", report) == [[report["plan"]["decode"]]]


def test_without_the_warm_up_the_callback_worker_lands_on_the_decode_core(start_daemon, seeded_model):
    daemon = start_daemon(
        seeded_model, "--adapt-callback-warmup", "off", "--expert-cache", 8, "--adapt-overlap", "on"
    )
    assert masks_of("cuda-callback", daemon.get("/control/threads")) == []
    daemon.complete("Swaps need a callback.", max_tokens=100, ignore_eos=True)
    report = daemon.get("/control/threads")
    assert masks_of("cuda-callback", report) == [[report["plan"]["decode"]]]


def test_a_sampled_reply_does_not_depend_on_placement(start_daemon, seeded_model):
    request = {"max_tokens": 60, "temperature": 1, "seed": 3, "logprobs": 2, "ignore_eos": True}
    replies = [
        start_daemon(seeded_model, *flags).complete(
            "A prompt that is long enough to be read as one chunk.", **request
        )
        for flags in ([], ["--expert-cache", 0, "--pcie-frac", 0], ["--expert-cache", 9, "--pcie-frac", 0.5])
    ]
    assert replies[0] == replies[1] == replies[2]


def test_a_model_that_does_not_fit_the_budget_is_refused(start_daemon, seeded_model):
    message = start_daemon(seeded_model, "--vram-budget", "200MiB", wait=False).failure()
    assert "but 200.0 MiB is available" in message
    assert "vram-budget" in message


def test_an_unloaded_daemon_leaves_the_gpu_and_warms_the_callback_worker_again(start_daemon, seeded_model):
    def used_mib():
        query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        return int(subprocess.check_output(query))

    before = used_mib()
    daemon = start_daemon(seeded_model)
    taken = used_mib() - before
    daemon.post("/control/set", {"idle-unload": "100ms"})
    wait_for(lambda: daemon.status()["state"] == "unloaded", "the unloading")
    # Most of what a tiny model takes is the CUDA context.
    wait_for(lambda: used_mib() - before < taken / 10, "the context to go")

    daemon.post("/control/set", {"idle-unload": "off"})
    daemon.complete("hi", max_tokens=2)
    report = daemon.get("/control/threads")
    assert masks_of("cuda-callback", report) == [report["plan"]["housekeeping"]]
