"""Real faults of the GPU, and of the threads that its kernels wait for. `make gpu-test` runs these."""

import os

import pytest
from harness import BUILD, ENDLESS, Reply, wait_for
from test_faults import frozen

pytestmark = pytest.mark.skipif(os.environ.get("STRATA_DEVICE") != "cuda", reason="needs a GPU")


@pytest.fixture
def fail_by(start_roomy, folder):
    """Launches a kernel of tests/gpu/mishap under two requests. Returns their errors and the daemon's."""

    def fail(kernel, env):
        pipe = folder / "mishap"
        os.mkfifo(pipe)
        preload = {"LD_PRELOAD": str(BUILD / "test-bin" / "libgpu_mishap.so"), "MISHAP_PIPE": str(pipe)}
        daemon = start_roomy(env=env | preload)
        with (
            daemon.begin_running(ENDLESS) as running,
            daemon.begin("POST", "/v1/completions", ENDLESS) as waiting,
        ):
            wait_for(lambda: daemon.status()["queue"]["waiting"], "the second request to wait")
            pipe.write_text(kernel)
            replies = [Reply.read(request.getresponse()).error(500) for request in (running, waiting)]
        return [*(reply["message"] for reply in replies), daemon.failure()]

    return fail


def test_a_cuda_error_fails_the_requests_and_the_process(fail_by):
    for message in fail_by("crash", {}):
        assert "CUDA error" in message


def test_a_stalled_gpu_fails_the_requests_and_the_process(fail_by, systemd):
    for message in fail_by("stall", systemd.env | {"WATCHDOG_USEC": "3000000"}):
        assert "stalled" in message


def test_a_kernel_gives_up_on_a_cpu_that_never_answers(start_roomy):
    daemon = start_roomy("--expert-cache", 0, "--pcie-frac", 0)
    with frozen(daemon, "flag-server"):
        message = daemon.request("POST", "/v1/completions", ENDLESS).error(500)["message"]
    assert "waited in vain for the CPU" in message
    assert "waited in vain for the CPU" in daemon.failure()
