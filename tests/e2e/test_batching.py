"""Requests run together, and get what they would get alone."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ENDLESS, wait_for
from test_speculation import ARCHITECTURES, SAMPLINGS, WITH_DRAFT_LAYER


@pytest.fixture(scope="module")
def roomy(start_shared_daemon, models):
    model = models.seeded("--context", 200_000)
    return start_shared_daemon(model, "--context", 200_000, "--batch", 3, "--prefill-chunk", 64)


def wait_for_batch(daemon, size):
    wait_for(lambda: len(daemon.status()["batch"]) == size, f"a batch of {size}")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_reply_does_not_depend_on_its_neighbours(start_daemon, models, architecture):
    options = ["--draft"] if architecture in WITH_DRAFT_LAYER else []
    model = models.seeded("--context", 200_000, *options, architecture=architecture)
    flags = ["--context", 200_000, "--prefill-chunk", 64]

    def ask(daemon, number):
        prompt = [(number + 7 * place) % 256 for place in range(3 + 37 * number)]
        fields = {"max_tokens": 30 + number, "logprobs": 3, "ignore_eos": True, "cache_prompt": False}
        return daemon.complete(prompt, **fields, **SAMPLINGS[number])

    alone = start_daemon(model, *flags, "--spec", 0)
    expected = [ask(alone, number) for number in range(len(SAMPLINGS))]
    together = start_daemon(model, *flags, "--batch", 4, "--spec", 7)
    with together.begin_running(ENDLESS), ThreadPoolExecutor(len(SAMPLINGS)) as clients:
        assert list(clients.map(lambda number: ask(together, number), range(len(SAMPLINGS)))) == expected
        assert len(together.status()["batch"]) == 1


def test_a_long_prompt_and_a_reply_both_make_progress(roomy):
    def progress():
        reply, prompt = roomy.status()["batch"]
        return reply["generated_tokens"], prompt["prompt_tokens_read"]

    with roomy.begin_running(ENDLESS), roomy.begin("POST", "/v1/completions", {"prompt": [7] * 199_000}):
        wait_for_batch(roomy, 2)
        generated, read = progress()
        wait_for(lambda: progress()[0] > generated + 20 and progress()[1] > read + 200, "both to advance")
        assert len(roomy.complete("A short one passes.", max_tokens=3, ignore_eos=True)["token_ids"]) == 3
    wait_for_batch(roomy, 0)


def test_the_prompt_of_a_running_request_is_reused(roomy):
    prompt = [place % 251 for place in range(300)]
    with roomy.begin_running(ENDLESS | {"prompt": prompt}):
        reply = roomy.post("/v1/completions", {"prompt": [*prompt, 1, 2], "max_tokens": 1})
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 300
    wait_for_batch(roomy, 0)
