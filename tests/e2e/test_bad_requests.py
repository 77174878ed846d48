"""A malformed or impossible request gets OpenAI's error form, naming the field, and harms nothing."""

import contextlib
import http.client
import json
import os
import re
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import ENDLESS, wait_for
from models import VOCABULARY

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
GOOD = {
    CHAT: {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 1},
    COMPLETIONS: {"prompt": "hi", "max_tokens": 1},
    "/tokenize": {"content": "hi"},
    "/detokenize": {"tokens": [1]},
}
SMALL_BUDGET = ("--ram-budget", "256MiB", "--device", "cpu")
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}

# By field: the values to refuse.
SHARED = {
    "temperature": [-0.1, 1e300, "hot"],
    "top_p": [1.5, [1]],
    "top_k": [-2, 1.5],
    "min_p": [-1],
    "presence_penalty": [3],
    "frequency_penalty": [True],
    "repetition_penalty": [0],
    "max_tokens": [-3, "many", 0.5],
    "max_completion_tokens": [-3],
    "seed": ["x"],
    "stop": [7, [7], ["a"] * 65, "a" * 1025],
    "logit_bias": [[1], {"cat": 1}, {"": 1}, {"1x": 1}, {"-1": 1}, {str(VOCABULARY): 1}, {"1": 101}],
    "stream": ["yes"],
    "stream_options": [1, {"include_usage": 1}],
    "ignore_eos": [1],
    "n": [0, 1025],
    "stop_token_ids": [7, [VOCABULARY], [0] * (VOCABULARY + 1)],
    "cache_salt": [7, "a" * 1025],
    "best_of": [2],
    "response_format": [{"type": "yaml"}, {"type": "json_schema"}, "text"],
}
BAD = {
    COMPLETIONS: SHARED
    | {
        "prompt": [None, "", [], [[]], 7, [-1], [VOCABULARY], [1, "a"], [1.5], ["a", 7], ["a"] * 1025],
        "logprobs": [21, -1, "5"],
        "echo": ["yes"],
        "suffix": ["end"],
    },
    CHAT: SHARED
    | {
        "messages": [None, [], "hi", ["hi"], [{"content": "hi"}], [{"role": "user"}]],
        "tools": [[{"type": "function", "function": {}}], [{"type": "web_search"}], "f"],
        "tool_choice": ["required", {"type": "function"}],
        "functions": [[{"name": "f"}]],
        "audio": [{"voice": "x"}],
        "modalities": [["text", "audio"]],
        "reasoning_effort": ["utmost", 3],
        "chat_template_kwargs": [[], {"enable_thinking": "no"}],
        "logprobs": [5],
        "top_logprobs": [21, 2],
    },
    "/tokenize": {"content": [None, 7]},
    "/detokenize": {"tokens": [None, "a", [-1], [VOCABULARY], [2**40]]},
}


@pytest.mark.parametrize(("path", "field"), [(path, field) for path in BAD for field in BAD[path]])
def test_a_bad_field_is_named(daemon, path, field):
    for value in BAD[path][field]:
        error = daemon.request("POST", path, GOOD[path] | {field: value}).error(400)
        assert (error["type"], error["param"]) == ("invalid_request_error", field), value
        assert field in error["message"]
    daemon.post(path, GOOD[path])


@pytest.mark.parametrize(
    ("message", "named"),
    [
        ({"role": "wizard", "content": "hi"}, "messages[1].role"),
        ({"role": "user", "content": 7}, "messages[1].content"),
        ({"role": "user", "content": [{"type": "text"}]}, "messages[1].content[0].text"),
        ({"role": "user", "content": [IMAGE]}, "image_url"),
        ({"role": "assistant", "tool_calls": [{}]}, "messages[1].tool_calls[0].function.name"),
    ],
)
def test_a_bad_message_is_found_by_its_place(daemon, message, named):
    body = {"messages": [*GOOD[CHAT]["messages"], message], "stream": True}
    assert named in daemon.request("POST", CHAT, body).error(400)["message"]


@pytest.mark.parametrize("path", GOOD)
def test_a_body_that_is_no_json_object_is_refused(daemon, path):
    good = json.dumps(GOOD[path]).encode()
    deep = b"[" * 100_000 + b"]" * 100_000
    for body in (b"", b"null", b"[]", b"7", good[:-1], good + b"}", b'{"a": "\xff"}', b'{"a": NaN}', deep):
        assert "JSON" in daemon.request("POST", path, body).error(400)["message"]


def test_a_slip_in_the_json_is_placed_and_a_field_given_twice_is_refused(daemon):
    message = daemon.request("POST", COMPLETIONS, b'{"prompt": "hi"\n "seed": 1}').error(400)["message"]
    assert "line 2, column 2: a comma" in message
    reply = daemon.request("POST", COMPLETIONS, b'{"prompt": "hi", "prompt": "ho"}')
    assert "prompt is given twice" in reply.error(400)["message"]


def status_mib(daemon, field):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) // 1024


needs_glibcs_heap = pytest.mark.skipif(
    "ASAN_OPTIONS" in os.environ, reason="the sanitizer has a heap of its own"
)


@needs_glibcs_heap
@pytest.mark.parametrize(("field", "item"), [("prompt", b"1"), ("stop", b'"a"'), ("stop_token_ids", b"1")])
def test_a_huge_list_is_refused_in_little_more_memory_than_it_takes(start_daemon, seeded_model, field, item):
    daemon = start_daemon(seeded_model)
    before = status_mib(daemon, "VmHWM")
    body = b'{"%s": [%s%s]}' % (field.encode(), (item + b",") * (31 * 2**20 // (len(item) + 1)), item)
    assert "JSON values" in daemon.request("POST", COMPLETIONS, body).error(400)["message"]
    assert status_mib(daemon, "VmHWM") - before < 2 * 31


@needs_glibcs_heap
@pytest.mark.parametrize("room_mib", [8, 48], ids=["receiving", "parsing"])
def test_a_lack_of_memory_is_not_the_clients_fault(start_daemon, seeded_model, room_mib):
    daemon = start_daemon(seeded_model, env={"MALLOC_ARENA_MAX": "1"})
    limit = (status_mib(daemon, "VmSize") + room_mib) << 20
    resource.prlimit(daemon.process.pid, resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
    reply = daemon.request("POST", "/tokenize", {"content": "a", "padding": "a" * (30 << 20)})
    assert "short of memory" in reply.error(503)["message"]
    assert daemon.tokenize("a") == [97]


@needs_glibcs_heap
def test_requests_stay_within_the_ram_budget(start_daemon, seeded_model):
    budget_mib = 320
    daemon = start_daemon(seeded_model, "--ram-budget", f"{budget_mib}MiB")

    def count(text):
        return daemon.request("POST", "/v1/responses/input_tokens", {"input": text})

    def cache_limit():
        return daemon.status()["prompt_cache"]["limit_bytes"]

    limit = cache_limit()
    with ThreadPoolExecutor(12) as pool:
        for reply in pool.map(count, ["a" * (30 << 20)] * 12):
            assert "ram-budget" in reply.error(503)["message"]
    assert status_mib(daemon, "VmHWM") < budget_mib
    assert count("a " * (1 << 20)).ok()["input_tokens"] > 1 << 20
    daemon.request("POST", COMPLETIONS, GOOD[COMPLETIONS]).ok()
    wait_for(lambda: cache_limit() == limit, "the prompt cache to get its room back")


@contextlib.contextmanager
def short_of_ram(daemon, room_bytes):
    """Unfinished uploads leave other requests no more than so much."""
    total = (96 << 20) + daemon.status()["prompt_cache"]["limit_bytes"] - room_bytes
    piece = 4 << 20
    with contextlib.ExitStack() as held:
        for start in range(0, total, piece):
            size = min(piece, total - start)
            held.enter_context(daemon.begin("POST", "/tokenize", b" " * size, {"Content-Length": size + 1}))
        yield


def test_a_short_reply_needs_no_room_in_the_ram_budget(start_daemon, models):
    daemon = start_daemon(models.seeded("--context", 2048), *SMALL_BUDGET)
    with short_of_ram(daemon, 1 << 19):
        assert len(daemon.complete("a", max_tokens=1500, ignore_eos=True)["token_ids"]) == 1500


def test_whole_replies_count_in_the_ram_budget(start_daemon, models):
    daemon = start_daemon(models.seeded("--context", 2048), *SMALL_BUDGET)

    def score(prompts, logprobs):
        body = {"prompt": ["a" * 2000] * prompts, "max_tokens": 0, "echo": True, "logprobs": logprobs}
        return daemon.request("POST", COMPLETIONS, body)

    with short_of_ram(daemon, 2 << 20):
        assert "ram-budget" in score(2, logprobs=20).error(503)["message"]
        assert daemon.status()["totals"]["completed"] == 2, "only their text was too large"
        assert "ram-budget" in score(32, logprobs=0).error(503)["message"]
        assert daemon.status()["totals"]["completed"] < 16, "the reply ends once its tokens are too many"
    assert len(score(2, logprobs=20).ok()["choices"]) == 2


def test_a_stream_is_cut_off_if_there_is_no_room_to_repeat_its_request(start_daemon, models):
    model = models.seeded("--context", 200_000)
    daemon = start_daemon(
        model, "--ram-budget", "700MiB", "--device", "cpu", "--context", 200_000, "--batch", 1
    )
    body = {"input": "hi", "max_output_tokens": 1, "stream": True, "metadata": {"note": "a" * (4 << 20)}}
    with (
        daemon.begin_running(ENDLESS) as ahead,
        daemon.begin("POST", "/v1/responses", body) as waiting,
    ):
        stream = waiting.getresponse()
        assert any(line.startswith(b'data: {"type":"response.in_progress"') for line in stream)
        with short_of_ram(daemon, 0), pytest.raises(http.client.IncompleteRead):
            ahead.close()
            stream.read()
    assert "cutting a stream off" in daemon.log()
    assert b"response.incomplete" in daemon.request("POST", "/v1/responses", body).body


def test_an_unknown_route_lists_the_known_ones(daemon):
    message = daemon.request("POST", "/chat/completions", {}).error(404)["message"]
    assert CHAT in message


def test_a_wrong_method_is_told_the_right_one(daemon):
    for method, path, allowed in (("GET", CHAT, "POST"), ("DELETE", "/health", "GET, HEAD")):
        reply = daemon.request(method, path)
        assert method in reply.error(405)["message"]
        assert reply.headers["Allow"] == allowed
