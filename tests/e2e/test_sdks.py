"""The official SDKs drive the daemon, over the socket and over TCP, and so do the manual's snippets."""

import contextlib
import json
import re
import subprocess
from typing import Literal

import anthropic
import httpx2
import openai
import pydantic
import pytest
from dialects import object_of, tagged_call
from harness import PATIENCE_SECONDS, ROOT, wait_for
from tool_model import tool_user

KEY = "sk-sesame"
QUESTION = [{"role": "user", "content": "Water the fern."}]
TOO_LONG = [{"role": "user", "content": "7" * 5000}]
WATER = {"name": "water", "description": "Waters a plant."}
SCHEMA = object_of(plant="string", litres="integer")
CALLS = [{"plant": "fern", "litres": 2}, {"plant": "007", "litres": 1}]
THINKING = {"type": "enabled", "budget_tokens": 1024}


class Leaf(pydantic.BaseModel):
    lobed: bool | None


class Tree(pydantic.BaseModel):
    name: Literal["oak", "ash"]
    leaf: Leaf


@pytest.fixture(scope="module")
def serve(start_shared_daemon, tmp_path_factory):
    path = tmp_path_factory.mktemp("key") / "key"
    path.write_text(KEY)
    return lambda model, *flags: start_shared_daemon(
        model, "--listen", "127.0.0.1:0", "--api-key-file", path, *flags
    )


@pytest.fixture(scope="module")
def gardener(serve, models):
    calls = [*tagged_call("water", **CALLS[0]), "\n", *tagged_call("water", **CALLS[1])]
    before, after = ["It is ", "dry.", "</think>", "\n\n", *calls], ["Good.", "</think>", "All ", "wet 🌿"]
    return serve(tool_user(models, before, after), "--context", 4096)


@pytest.fixture(scope="module")
def endless(serve, models):
    return serve(models.seeded("--context", 200_000), "--context", 200_000, "--batch", 1)


@pytest.fixture(params=["socket", "tcp"])
def connect(request):
    """Makes either SDK's client. It checks every response against the SDK's own types."""

    def make(sdk, daemon, key=KEY):
        tcp = request.param == "tcp"
        url = f"http://127.0.0.1:{daemon.port()}" if tcp else "http://strata"
        transport = httpx2.HTTPTransport(uds=None if tcp else str(daemon.socket))
        return (openai.OpenAI if sdk is openai else anthropic.Anthropic)(
            base_url=url + "/v1" * (sdk is openai),
            api_key=key,
            http_client=httpx2.Client(transport=transport, trust_env=False),
            max_retries=0,
            timeout=PATIENCE_SECONDS,
            _strict_response_validation=True,
        )

    return make


both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@both_ways
def test_a_tool_loop_in_chat_completions(connect, gardener, stream):
    chat = connect(openai, gardener).chat.completions
    messages = [*QUESTION]
    fields = {"model": "any", "messages": messages}
    fields["tools"] = [{"type": "function", "function": WATER | {"parameters": SCHEMA}}]

    def ask():
        if not stream:
            return chat.create(**fields)
        with chat.stream(**fields, stream_options={"include_usage": True}) as events:
            return events.get_final_completion()

    first = ask().choices[0]
    assert (first.finish_reason, first.message.reasoning_content) == ("tool_calls", "It is dry.")
    assert [json.loads(call.function.arguments) for call in first.message.tool_calls] == CALLS
    messages.append(first.message)
    messages += [
        {"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in first.message.tool_calls
    ]
    second = ask()
    assert (second.choices[0].finish_reason, second.choices[0].message.content) == ("stop", "All wet 🌿")
    assert second.usage.prompt_tokens_details.cached_tokens > 0


@both_ways
def test_a_tool_loop_in_responses(connect, gardener, stream):
    responses = connect(openai, gardener).responses
    items = [*QUESTION]
    fields = {"model": "any", "input": items, "tools": [WATER | {"type": "function", "parameters": SCHEMA}]}

    def ask():
        if not stream:
            return responses.create(**fields)
        with responses.stream(**fields) as events:
            return events.get_final_response()

    reasoning, *calls = ask().output
    assert reasoning.content[0].text == "It is dry."
    assert [json.loads(call.arguments) for call in calls] == CALLS
    items += [reasoning, *calls]
    items += [{"type": "function_call_output", "call_id": call.call_id, "output": "ok"} for call in calls]
    second = ask()
    assert (second.status, second.output_text) == ("completed", "All wet 🌿")
    assert second.usage.input_tokens_details.cached_tokens > 0


@both_ways
def test_a_tool_loop_in_messages(connect, gardener, stream):
    api = connect(anthropic, gardener).messages
    messages = [*QUESTION]
    fields = {
        "model": "any",
        "messages": messages,
        "thinking": THINKING,
        "tools": [WATER | {"input_schema": SCHEMA}],
    }

    def ask():
        if not stream:
            return api.create(**fields, max_tokens=2048)
        with api.stream(**fields, max_tokens=2048) as events:
            return events.get_final_message()

    first = ask()
    thinking, *calls = first.content
    assert (first.stop_reason, thinking.thinking) == ("tool_use", "It is dry.")
    assert [call.input for call in calls] == CALLS
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "ok"} for call in calls]
    messages += [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    second = ask()
    assert (second.stop_reason, second.content[-1].text) == ("end_turn", "All wet 🌿")
    cached = second.usage.cache_read_input_tokens
    assert cached > 0
    assert api.count_tokens(**fields).input_tokens == second.usage.input_tokens + cached


def test_structured_output_makes_random_weights_follow_a_pydantic_model(connect, endless):
    client, messages = connect(openai, endless), connect(anthropic, endless).messages
    fields = {"model": "any", "extra_body": {"temperature": 0}}
    (choice,) = client.chat.completions.parse(**fields, messages=QUESTION, response_format=Tree).choices
    tree = choice.message.parsed
    assert isinstance(tree, Tree)
    assert client.responses.parse(**fields, input=QUESTION, text_format=Tree).output_parsed == tree
    # This SDK rewrites the schema, so the model reads another prompt.
    other = messages.parse(**fields, messages=QUESTION, max_tokens=999, output_format=Tree).parsed_output
    assert isinstance(other, Tree)


def starters(connect, daemon, key=KEY):
    """For each API, its SDK and a function that starts a reply."""
    first, second = connect(openai, daemon, key), connect(anthropic, daemon, key)
    return [
        (
            openai,
            lambda messages, **more: first.chat.completions.create(model="any", messages=messages, **more),
        ),
        (openai, lambda messages, **more: first.responses.create(model="any", input=messages, **more)),
        (
            anthropic,
            lambda messages, **more: second.messages.create(
                model="any", messages=messages, max_tokens=10**6, **more
            ),
        ),
    ]


def test_closing_a_stream_cancels_it(connect, endless):
    for _, start in starters(connect, endless):
        cancelled = endless.status()["totals"]["cancelled"]
        with start(QUESTION, stream=True, extra_body={"ignore_eos": True}) as events:
            assert len([event for event, _ in zip(events, range(8), strict=False)]) == 8
        wait_for(
            lambda before=cancelled: endless.status()["totals"]["cancelled"] > before, "the cancellation"
        )


def test_a_refusal_raises_the_sdks_own_error(connect, gardener):
    for sdk, start in starters(connect, gardener):
        with pytest.raises(sdk.BadRequestError, match="4096") as caught:
            start(TOO_LONG)
        assert sdk is anthropic or caught.value.code == "context_length_exceeded"
        with pytest.raises(sdk.BadRequestError, match="temperature must be"):
            start(QUESTION, stream=True, extra_body={"temperature": -1})
    with pytest.raises(openai.NotFoundError):
        connect(openai, gardener).embeddings.create(model="any", input="a")
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        connect(anthropic, gardener).messages.batches.list()


@pytest.mark.parametrize("connect", ["tcp"], indirect=True)
def test_a_wrong_key_raises_the_sdks_own_error(connect, gardener):
    for sdk, start in starters(connect, gardener, key="sk-barley"):
        with pytest.raises(sdk.AuthenticationError):
            start(QUESTION)


def assert_each_sdk_raises(connect, daemon, messages, status, openai_type, anthropic_type, words):
    for sdk, start in starters(connect, daemon):
        with pytest.raises(sdk.APIStatusError) as caught:
            start(messages)
        error = caught.value.body if sdk is openai else caught.value.body["error"]
        assert caught.value.status_code == status
        assert error["type"] == (openai_type if sdk is openai else anthropic_type)
        assert words in error["message"]


def test_too_large_a_body_raises_the_sdks_own_error(connect, gardener):
    messages = [{"role": "user", "content": "7" * (33 << 20)}]
    assert_each_sdk_raises(
        connect, gardener, messages, 413, "invalid_request_error", "request_too_large", "32.0 MiB"
    )


def test_a_full_queue_raises_the_sdks_own_error(connect, endless):
    with contextlib.ExitStack() as stack:

        def enqueue():
            body = {"prompt": "hi", "max_tokens": 10**6, "ignore_eos": True, "stream": True}
            assert (
                stack.enter_context(endless.begin("POST", "/v1/completions", body)).getresponse().status
                == 200
            )

        enqueue()
        wait_for(lambda: endless.status()["running"], "the request to start")
        for _ in range(endless.status()["queue"]["capacity"]):
            enqueue()
        assert_each_sdk_raises(
            connect, endless, QUESTION, 429, "rate_limit_error", "rate_limit_error", "waiting"
        )
    wait_for(lambda: not endless.status()["queue"]["waiting"], "the waiters to leave")
    wait_for(lambda: not endless.status()["running"], "the cancellation")


@pytest.mark.parametrize("connect", ["socket"], indirect=True)
def test_too_many_busy_connections_raise_the_sdks_own_error(connect, start_daemon, seeded_model):
    daemon = start_daemon(seeded_model)
    with contextlib.ExitStack() as stack:
        for _ in range(256):
            headers = {"Content-Length": "1", "Expect": "100-continue"}
            connection = stack.enter_context(daemon.begin("POST", "/tokenize", headers=headers))
            assert connection.sock.recv(64).startswith(b"HTTP/1.1 100")
        assert_each_sdk_raises(
            connect, daemon, QUESTION, 503, "server_error", "overloaded_error", "256 connections"
        )


def test_a_failure_within_a_stream_reaches_the_sdk(connect, serve, models):
    daemon = serve(models.seeded("--context", 200_000), "--context", 200_000, "--batch", 1)
    streams = [
        start(QUESTION, stream=True, extra_body={"ignore_eos": True})
        for _, start in starters(connect, daemon)
    ]
    daemon.process.terminate()
    with pytest.raises(openai.APIError, match="stopping"):
        list(streams[0])
    assert "stopping" in list(streams[1])[-1].response.error.message
    with pytest.raises(anthropic.APIStatusError, match="stopping"):
        list(streams[2])
    assert daemon.wait_for_exit() == 0


@pytest.mark.parametrize("sdk", [openai, anthropic], ids=lambda sdk: sdk.__name__)
def test_the_model_is_listed(connect, gardener, sdk):
    listing = connect(sdk, gardener).models
    (model,) = listing.list()
    assert listing.retrieve("any").id == model.id == gardener.status()["model"]["name"]


def test_the_manuals_snippets_run(start_daemon, models, folder, monkeypatch, capfd):
    (folder / "strata").mkdir()
    start_daemon(models.scripted(["An ", "oak."]), socket_path=folder / "strata/strata.sock")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(folder))
    section = (ROOT / "docs/apps.md").read_text().split("\n## ")[1]
    snippets = re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL)
    assert [language for language, _ in snippets] == ["sh", "python", "python"]
    for language, code in snippets:
        if language == "sh":
            subprocess.run(["sh", "-c", code], check=True, timeout=PATIENCE_SECONDS)
        else:
            exec(code, {})
        assert "An oak." in capfd.readouterr().out
