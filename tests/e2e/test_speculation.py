"""Drafts change no reply. Whether they pay depends on the clock, so only the first few are counted on."""

import pytest
from models import runnable

WITH_DRAFT_LAYER = ["qwen4exp", "qwen35moe", "qwen35"]
ARCHITECTURES = runnable(*WITH_DRAFT_LAYER, "qwen3moe", "gpt-oss", "gemma4", "llama")
WORDS = [f"w{number} " for number in range(60)]

# A random model hardly repeats itself, and its draft layer knows nothing. With few tokens to choose from,
# both sources are often right.
MOSTLY_ONE = {"logit_bias": {"97": 100}}
TWO_TOKENS = {"logit_bias": {"97": 100, "98": 100}}
SAMPLINGS = [
    {"temperature": 0} | MOSTLY_ONE,
    {"temperature": 0} | TWO_TOKENS,
    {"temperature": 2, "seed": 1} | TWO_TOKENS,
    {"temperature": 0.7, "top_k": 20, "top_p": 0.8, "presence_penalty": 1.5, "seed": 2} | TWO_TOKENS,
    {"temperature": 0, "frequency_penalty": 2} | MOSTLY_ONE,  # It gives way after about 50 tokens.
    {"temperature": 0},
]


def set_spec(daemon, most):
    daemon.post("/control/set", {"spec": str(most), "spec-min-p": "0"})


def drafts(daemon):
    totals = daemon.status()["totals"]
    return totals["drafted_tokens"], totals["accepted_tokens"]


def say(daemon, **fields):
    body = {"messages": [{"role": "user", "content": "Go."}], "temperature": 0} | fields
    reply = daemon.post("/v1/chat/completions", body)
    return reply["choices"][0], reply["usage"]["completion_tokens"]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_tokens_and_log_probabilities_are_the_same_with_drafts(start_daemon, models, architecture):
    options = ["--draft"] if architecture in WITH_DRAFT_LAYER else []
    daemon = start_daemon(models.seeded(*options, architecture=architecture), "--context", 96)
    assert daemon.status()["draft_layer"] == bool(options)

    def replies():
        """The context ends each of them."""
        fields = {"max_tokens": 1000, "logprobs": 3, "ignore_eos": True, "cache_prompt": False}
        return [daemon.complete("a" * 20, **fields, **sampling) for sampling in SAMPLINGS]

    set_spec(daemon, 0)
    plain = replies()
    assert drafts(daemon) == (0, 0)
    set_spec(daemon, 7)
    assert replies() == plain
    assert drafts(daemon)[1] > 0


@pytest.mark.parametrize("architecture", WITH_DRAFT_LAYER)
def test_a_conversation_resumes_alike_after_drafts(start_daemon, models, architecture):
    model = models.seeded("--draft", architecture=architecture)
    fields = {"temperature": 0, "logprobs": 3, "ignore_eos": True}
    results = []
    for spec in (0, 7):
        daemon = start_daemon(model, "--spec", spec, "--context", 256)
        daemon.complete([97] * 20, max_tokens=45, **fields, **MOSTLY_ONE)
        reply = daemon.post("/v1/completions", {"prompt": [97] * 65 + [1, 2], "max_tokens": 5} | fields)
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 64
        assert (drafts(daemon)[1] > 0) == (spec > 0)
        results.append(reply["choices"])
    assert results[0] == results[1]


@pytest.mark.parametrize("script", ["r", "w", "rrrrrrw", "rru"])
def test_a_script_is_told_whatever_the_draft_layer_predicts(start_daemon, models, script):
    daemon = start_daemon(models.scripted(WORDS, "--draft-script", script), "--spec", 7)
    endings = [{}, {"max_tokens": 21}, {"stop": "w30"}, {"temperature": 1, "seed": 3, "logprobs": True}]
    drafted = [say(daemon, **ending) for ending in endings]
    assert drafted[0][0]["message"]["content"] == "".join(WORDS)
    verified, accepted = drafts(daemon)
    assert (verified > 0, accepted > 0) == (script != "w",) * 2

    set_spec(daemon, 0)
    assert [say(daemon, **ending) for ending in endings] == drafted


def test_a_reasoning_budget_and_a_format_hold_with_drafts(start_daemon, models):
    answer = ['{"a":[', *(f"{number}," for number in range(30)), "oops", "0]}"]
    model = models.scripted([*WORDS[:30], "</think>", *answer], "--draft-script", "r", thinks=True)
    daemon = start_daemon(model, "--spec", 7)
    fields = {"response_format": {"type": "json_object"}, "max_tokens": 70, "logprobs": True}
    variants = [fields, fields | {"thinking_budget": 20}]
    drafted = [say(daemon, **variant) for variant in variants]
    assert drafted[0][0]["message"]["content"].startswith("".join(answer[:-2]))
    assert "oops" not in drafted[0][0]["message"]["content"]
    assert drafted[1][0]["message"]["reasoning_content"] == "".join(WORDS[:20])
    assert drafts(daemon)[1] > 0

    set_spec(daemon, 0)
    assert [say(daemon, **variant) for variant in variants] == drafted
