"""Later turns are not read again, and that changes no result on the CPU."""

import os

import pytest
from harness import wait_for
from models import THINKING_TEMPLATE, runnable

MIB = 1 << 20
# A GPU reads chunks and windows with different kernels, so there the reused prefix can change bits.
ON_CPU = os.environ.get("STRATA_DEVICE", "cpu") == "cpu"
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
CALL = {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": "{}"}}


@pytest.fixture(scope="module", params=runnable("qwen4exp", "gpt-oss"))
def thinker(start_shared_daemon, models, request):
    """A recurrent model, or one with sliding windows, with Flash-Next's template. A byte is a token."""
    model = models.seeded("--context", 8192, "--template", THINKING_TEMPLATE, architecture=request.param)
    return start_shared_daemon(model, "--prompt-cache", "256MiB")


def chat(daemon, messages, **fields):
    """The prompt's tokens, those of them that were cached, and the reply with its log-probabilities."""
    body = {"messages": messages, "max_tokens": 3, "temperature": 0, "logprobs": True} | fields
    reply = daemon.post("/v1/chat/completions", body)
    return *counts(reply), reply["choices"][0]


def complete(daemon, prompt, **fields):
    body = {"prompt": prompt, "max_tokens": 3, "temperature": 0, "logprobs": 5, "ignore_eos": True}
    reply = daemon.post("/v1/completions", body | {"return_token_ids": True} | fields)
    return *counts(reply), reply["choices"][0]


def counts(reply):
    return reply["usage"]["prompt_tokens"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def say(role, content):
    return {"role": role, "content": content}


def tool_round(number):
    assistant = say("assistant", "") | {"reasoning_content": f"I shall look, {number}.", "tool_calls": [CALL]}
    return [assistant, say("tool", f"Room {number} is empty.") | {"tool_call_id": CALL["id"]}]


def test_cached_tokens_grow_with_every_tool_round(thinker):
    messages = [say("user", "history " * 250)]
    last_prompt, last_cached, _ = chat(thinker, messages, tools=TOOLS)
    for number in range(3):
        messages += [*tool_round(number), say("system", f"{1000 - number} tokens are left.")]
        prompt, cached, _ = chat(thinker, messages, tools=TOOLS)
        assert cached > last_cached
        assert cached >= last_prompt - len("?assistant\n?\n")
        last_prompt, last_cached = prompt, cached


def test_a_new_question_reuses_all_before_the_first_assistant_turn(thinker):
    fields = {"tools": TOOLS, "chat_template_kwargs": {"preserve_thinking": False}}
    system = say("system", "rule " * 600)
    messages = [system, say("user", "Where is the key?")]
    first_prompt, _, _ = chat(thinker, messages, **fields)
    for number in range(2):
        messages += tool_round(number)
        chat(thinker, messages, **fields)
        chat(thinker, [say("user", f"Give the talk a title, {number}.")])

    messages += [say("assistant", "Nowhere."), say("user", "And the lock?")]
    _, cached, reply = chat(thinker, messages, **fields)
    assert cached >= first_prompt - len("?assistant\n?\n")
    if ON_CPU:
        assert chat(thinker, messages, cache_prompt=False, **fields)[1:] == (0, reply)

    _, cached, _ = chat(thinker, [system, say("user", "Another conversation.")], **fields)
    assert cached > 3000


@pytest.mark.parametrize("kv", ["f16", "int8"])
@pytest.mark.parametrize("architecture", runnable("qwen4exp", "qwen35moe", "gemma4", "llama"))
def test_a_resumed_completion_has_the_same_log_probabilities(start_daemon, models, architecture, kv):
    model = models.seeded(architecture=architecture)
    daemon, undisturbed = start_daemon(model, "--kv", kv), start_daemon(model, "--kv", kv)
    prompt = [number * 7 % 256 for number in range(150)]
    _, _, first = complete(daemon, prompt)
    complete(daemon, [9] * 170)
    complete(undisturbed, prompt)

    longer = prompt + first["token_ids"] + [1, 2, 3]
    _, cached, resumed = complete(daemon, longer)
    assert cached == 152
    assert complete(undisturbed, longer)[1:] == (cached, resumed)
    if ON_CPU:
        assert complete(daemon, longer, cache_prompt=False)[1:] == (0, resumed)
    assert complete(daemon, longer, echo=True, max_tokens=0)[1] == 0


@pytest.mark.parametrize("stream", [False, True])
def test_a_cancelled_prompt_makes_way_and_keeps_its_progress(start_daemon, models, stream):
    """The prompt would take minutes to read."""
    daemon = start_daemon(models.seeded("--context", 200_000), "--context", 200_000, "--prefill-chunk", 64)
    body = {"prompt": [7] * 199_000, "stream": stream}

    def running():
        return daemon.status()["running"] or {"prompt_tokens_read": 0}

    with daemon.begin("POST", "/v1/completions", body):
        read = wait_for(lambda: running()["prompt_tokens_read"], "the first chunk")
    complete(daemon, "hi")
    with daemon.begin("POST", "/v1/completions", body):
        wait_for(lambda: running()["prompt_tokens_read"] >= read, "the request to resume")
        assert running()["cached_tokens"] >= read


def test_the_cache_stays_within_its_limit(start_daemon, models):
    """A token takes 2 KiB, so these are three conversations of 1 MiB and one of 3."""
    daemon = start_daemon(models.seeded(architecture="qwen3moe"), "--prompt-cache", "2560KiB", "--batch", 1)
    sizes = []
    for token, length in [(1, 512), (2, 512), (3, 512), (4, 1536)]:
        assert len(complete(daemon, [token] * length)[2]["token_ids"]) == 3
        sizes.append(daemon.status()["prompt_cache"]["bytes"])
    assert 2 * MIB < max(sizes) <= 2.5 * MIB
    assert daemon.status()["prompt_cache"]["limit_bytes"] == 2.5 * MIB
