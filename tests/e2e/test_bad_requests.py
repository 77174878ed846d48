"""A malformed or impossible request gets OpenAI's error form, naming the field, and harms nothing."""

import json

import pytest
from models import VOCABULARY

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
GOOD = {
    CHAT: {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 1},
    COMPLETIONS: {"prompt": "hi", "max_tokens": 1},
    "/tokenize": {"content": "hi"},
    "/detokenize": {"tokens": [1]},
}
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
    "max_tokens": [-1, "many", 0.5],
    "max_completion_tokens": [-1],
    "seed": ["x"],
    "stop": [7, [7], ["a"] * 65, "a" * 1025],
    "logit_bias": [[1], {"cat": 1}, {"": 1}, {"1x": 1}, {"-1": 1}, {str(VOCABULARY): 1}, {"1": 101}],
    "stream": ["yes"],
    "stream_options": [1, {"include_usage": 1}],
    "ignore_eos": [1],
    "n": [0, 2],
    "best_of": [2],
    "response_format": [{"type": "yaml"}, {"type": "json_schema"}, "text"],
}
BAD = {
    COMPLETIONS: SHARED
    | {
        "prompt": [None, "", [], [[]], 7, [-1], [VOCABULARY], [1, "a"], [1.5], ["a", "b"]],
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


def test_an_unknown_route_lists_the_known_ones(daemon):
    message = daemon.request("POST", "/chat/completions", {}).error(404)["message"]
    assert CHAT in message


def test_a_wrong_method_is_told_the_right_one(daemon):
    for method, path, allowed in (("GET", CHAT, "POST"), ("DELETE", "/health", "GET, HEAD")):
        reply = daemon.request(method, path)
        assert method in reply.error(405)["message"]
        assert reply.headers["Allow"] == allowed
