"""The end-to-end tests of gpt-oss, Gemma 4 and Llama 3, with their real templates."""

import json

import pytest
from dialects import CHAT
from test_marked_replies import *  # noqa: F403
from test_marked_replies import THINKING
from test_templates import COLLECTION, JINJA2, RICH_TOOLS, SYSTEM, call, result, say, texts_from, thought

REAL = {
    "harmony": "openai-gpt-oss-120b.jinja",
    "gemma": "google-gemma-4-31B-it.jinja",
    "llama": "meta-llama-Llama-3.1-8B-Instruct.jinja",
}
QUESTION, ANSWER_TURN = (
    say("user", " Wie groß ist die 木?\n"),
    say("assistant", "Tall.") | thought("Oaks grow."),
)
ARGUMENTS = {"beds": [{"x": 1, "y": None}], "note": 'Fern\n"é"', "shade": True}
TASK = [
    say("assistant", "", tool_calls=[call(1, "plan", ARGUMENTS)], **thought("Dry.")),
    result(1, "plan", "Done.\n"),
]
CONVERSATIONS = [
    [QUESTION],
    [SYSTEM, QUESTION, ANSWER_TURN, QUESTION],
    [QUESTION, *TASK],
    [QUESTION, *TASK, ANSWER_TURN, QUESTION, *TASK, *TASK],
]


@pytest.fixture(scope="module")
def template(name):
    return COLLECTION / REAL[name]


@pytest.mark.parametrize("options", [{}, THINKING | {"reasoning_effort": "high"}])
@pytest.mark.parametrize("tools", [None, RICH_TOOLS])
@pytest.mark.parametrize("messages", CONVERSATIONS)
def test_the_prompt_is_that_of_transformers(caller, template, messages, tools, options):
    variables = {"messages": messages, "tools": tools, "add_generation_prompt": True} | options
    [[text]] = texts_from(JINJA2, [{"template": template.read_text(), "variables": [variables]}])
    salt = {"cache_salt": str(hash(json.dumps(variables))), "max_tokens": 1}
    turn = CHAT.read_whole(caller.post(CHAT.path, {"messages": messages, "tools": tools} | options | salt))

    # The cache supplies only tokens that are the same.
    usage = caller.post("/v1/completions", {"prompt": text + "\0"} | salt)["usage"]
    assert usage["prompt_tokens"] - 1 == turn.prompt_tokens == usage["prompt_tokens_details"]["cached_tokens"]
