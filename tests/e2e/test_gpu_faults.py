"""Real faults of the GPU, and of the threads that its kernels wait for. `make gpu-test` runs these."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BUILD, ENDLESS, Reply, wait_for

pytestmark = pytest.mark.skipif(os.environ.get("STRATA_DEVICE") != "cuda", reason="needs a GPU")


@pytest.fixture
def fail_by(start_roomy, folder):
    """Launches a kernel of tests/gpu/mishap under two requests. Returns their errors and the daemon's."""

    def fail(kernel, env, *flags):
        pipe = folder / "mishap"
        os.mkfifo(pipe)
        preload = {"LD_PRELOAD": str(BUILD / "test-bin" / "libgpu_mishap.so"), "MISHAP_PIPE": str(pipe)}
        daemon = start_roomy("--batch", 1, *flags, env=env | preload)
        with (
            daemon.begin_running(ENDLESS) as running,
            daemon.begin("POST", "/v1/completions", ENDLESS) as waiting,
        ):
            wait_for(lambda: daemon.status()["queue"]["waiting"], "the second request to wait")
            pipe.write_text(kernel)
            replies = [Reply.read(request.getresponse()).error(500) for request in (running, waiting)]
        return [*(reply["message"] for reply in replies), daemon.failure()]

    return fail


@pytest.mark.parametrize("device", ["cuda", "cuda:0,cuda:0"])
def test_a_cuda_error_fails_the_requests_and_the_process(fail_by, device):
    for message in fail_by("crash", {}, "--device", device):
        assert "CUDA error" in message


def test_a_stalled_gpu_fails_the_requests_and_the_process(fail_by, systemd):
    for message in fail_by("stall", systemd.env | {"WATCHDOG_USEC": "3000000"}):
        assert "stalled" in message


@pytest.mark.parametrize(
    "flags",
    [["--pcie-frac", 0], ["--pcie-frac", 0.5, "--spec", 0], ["--pcie-frac", 0, "--device", "cuda:0,cuda:0"]],
)
def test_a_daemon_that_is_suspended_again_and_again_gives_the_same_reply(start_roomy, flags):
    daemon = start_roomy("--expert-cache", 4, *flags)
    request = {"max_tokens": 3000, "temperature": 1, "seed": 3, "logprobs": 1, "ignore_eos": True}
    expected = daemon.complete("Be patient.", **request)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(daemon.complete, "Be patient.", cache_prompt=False, **request)
        wait_for(lambda: daemon.status()["running"], "the request to start")
        for _ in range(6):
            daemon.process.send_signal(signal.SIGSTOP)
            time.sleep(1)
            daemon.process.send_signal(signal.SIGCONT)
            time.sleep(0.01)
        assert reply.result() == expected
    assert daemon.status()["backend"]["repeated_steps"] > 0
