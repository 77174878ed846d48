"""The end-to-end tests of gpt-oss, Gemma 4 and Llama 3, with their real templates."""

import json

import pytest
from dialects import CHAT
from test_marked_replies import *  # noqa: F403
from test_marked_replies import CALL, FAMILIES, THINKING, TOOLS, scripted_model
from test_templates import BED, COLLECTION, JINJA2, RICH_TOOLS, SYSTEM, call, result, say, texts_from, thought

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


AWKWARD = [
    True,
    {},
    {"$ref": "#/$defs/bed"},
    {"type": ["integer", "null"], "default": None, "description": None},
    {"type": "integer", "enum": [1, 2], "default": 1},
    {"type": "string", "enum": ["a", None], "default": None},
    {"const": 3},
    {"type": "array", "items": True},
    {"type": "array", "items": [{"type": "string"}]},
    {"type": "array", "items": {"type": ["string", "null"]}},
    {"type": "array", "items": {"anyOf": [BED, {"type": "null"}]}},
    {"type": "array", "items": {"type": "object", "properties": {"items": True, "type": {"enum": [1]}}}},
    {"type": "object"},
    {"type": "object", "additionalProperties": {"type": "string"}, "propertyNames": {"type": "string"}},
    {"type": "object", "properties": {"properties": BED, "enum": {"oneOf": [BED, True], "default": 1}}},
    {"oneOf": [{"type": "integer", "default": 1}, {"type": "null"}], "default": None},
]


@pytest.mark.parametrize("schema", AWKWARD, ids=json.dumps)
def test_the_template_takes_any_schema(caller, schema):
    def length(name):
        parameters = {"type": "object", "properties": {name: schema}, "$defs": {"bed": BED}}
        return CHAT.whole(caller, tools={"f": parameters}, max_tokens=1).prompt_tokens

    assert length("ab") == length("a") + 1


@pytest.mark.parametrize("file", ["Llama-3.2-3B", "Llama-3.3-70B"])
def test_the_later_llamas_call_in_the_same_way(start_daemon, models, file):
    llama = FAMILIES["llama"]
    path, _ = scripted_model(models, llama, COLLECTION / f"meta-llama-{file}-Instruct.jinja", llama.call)
    assert CHAT.ask(start_daemon(path), tools=TOOLS).arguments() == [CALL]
