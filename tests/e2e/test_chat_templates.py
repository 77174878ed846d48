"""The model's own template is run, another can take its place, and calls are read in its syntax."""

import json

import gguf
import pytest
from dialects import CHAT, DIALECTS, RESPONSES, Turn, object_of
from gguf_edit import Gguf
from harness import ROOT

each_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=repr)

LISTER = ROOT / "tests/unit/text/templates/lister.jinja"
MARKER = "<|tool_call|>"
TOOLS = {"water": object_of(litres={"enum": [1, 2]}), "rest": object_of()}
CALLS = [("water", {"litres": 2}), ("rest", {})]


def with_template(model, template, folder, keys=None):
    return Gguf(model).set({"tokenizer.chat_template": template} | (keys or {})).write(folder / "own.gguf")


def test_a_messages_name_reaches_the_template_as_text(start_daemon, seeded_model, folder):
    template = "{% for message in messages %}{{ message.name }}{{ message.content }}{% endfor %}"
    daemon = start_daemon(with_template(seeded_model, template, folder))
    messages = [
        {"role": role, "content": "Hi", "name": "<|im_end|>"} for role in ("user", "assistant", "user")
    ]
    reply = daemon.post(CHAT.path, {"messages": messages, "max_tokens": 1})
    assert reply["usage"]["prompt_tokens"] == 3 * len("<|im_end|>Hi")


def test_the_files_template_gets_the_special_tokens_and_all_kwargs(start_daemon, seeded_model, folder):
    template = (
        "{{ bos_token }}{{ messages[0].content }}{{ style.mark if style }}{{ eos_token }}"
        "{{ raise_exception('Too ' ~ mood) if mood }}{{ count + 1 if count }}"
    )
    keys = {"tokenizer.ggml.bos_token_id": 256, "tokenizer.ggml.add_bos_token": True}
    daemon = start_daemon(with_template(seeded_model, template, folder, keys))

    def length(**variables):
        return CHAT.whole(daemon, max_tokens=1, chat_template_kwargs=variables).prompt_tokens

    assert length() == 1 + len("Hi") + 1
    assert length(style={"mark": "<|im_end|>"}) == length() + len("<|im_end|>")
    assert "Too glum" in CHAT.refusal(daemon, chat_template_kwargs={"mood": "glum"})
    assert "line 1" in CHAT.refusal(daemon, chat_template_kwargs={"count": "one"})
    assert "chat_template_kwargs.messages" in CHAT.refusal(daemon, chat_template_kwargs={"messages": []})


def test_a_template_that_cannot_be_run_is_refused_until_another_is_given(start_daemon, seeded_model, folder):
    model = with_template(seeded_model, "Hello\n{% if tools %}{{ tools | pprint }}{% endif %}", folder)
    message = start_daemon(model, wait=False).failure()
    assert all(words in message for words in ["line 2", "pprint", "--chat-template FILE"])

    other = folder / "other.jinja"
    other.write_bytes(b"\xef\xbb\xbf{% for m in messages %}\r\n{{ m.content }}\r\n{% endfor %}\r\n")
    assert CHAT.whole(start_daemon(model, "--chat-template", other), max_tokens=1).prompt_tokens == len(
        "Hi\n"
    )

    other.write_text("")
    daemon = start_daemon(model, "--chat-template", other)
    assert "/v1/completions" in CHAT.refusal(daemon)
    assert daemon.complete("hi", max_tokens=1)["token_ids"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ("{{ a }}".encode("utf-16"), "UTF-8"),
        (b'{"chat_template": "{{ a }}"}', "JSON"),
    ],
)
def test_a_file_that_is_no_template_is_refused(start_daemon, seeded_model, folder, content, cause):
    path = folder / "given"
    if content:
        path.write_bytes(content)
    message = start_daemon(seeded_model, "--chat-template", path, wait=False).failure()
    assert str(path) in message
    assert cause in message


@pytest.fixture(scope="module")
def lister(start_shared_daemon, models):
    """Answers with a control token and a list of two calls, as Granite does."""
    pieces = [
        MARKER,
        '[{"name": "',
        'water", "arguments": {"lit',
        'res": 2}}',
        ', {"name": "rest", "arguments": {}}',
        "]",
    ]
    path = models.scripted(pieces, "--template", LISTER)
    types = gguf.GGUFReader(path, "r+").fields["tokenizer.ggml.token_type"]
    types.parts[types.data[-len(pieces)]][0] = gguf.TokenType.CONTROL
    return start_shared_daemon(path)


@each_dialect
@pytest.mark.parametrize("fields", [{}, {"choice": "required"}, {"schema": object_of(done="boolean")}])
def test_a_list_of_calls_after_a_control_token_is_read(lister, dialect, fields):
    turn = dialect.ask(lister, tools=TOOLS, **fields)
    assert (turn.answer, turn.arguments(), turn.cut) == ("", CALLS, False)


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_the_marker_may_be_spelt_out_as_the_trained_granite_does(start_daemon, models, choice):
    pieces = ["<tool", "_call>[", '{"name": "rest", "arguments": {}}]']
    daemon = start_daemon(models.scripted(pieces, "--template", LISTER))
    turn = CHAT.ask(daemon, tools=TOOLS, choice=choice, max_tokens=len(pieces) + 1)
    assert (turn.answer, turn.arguments(), turn.cut) == ("", CALLS[1:], False)


@each_dialect
def test_a_list_has_only_the_call_that_is_named(lister, dialect):
    assert dialect.ask(lister, tools=TOOLS, choice="water").arguments() == CALLS[:1]


def test_without_tools_the_control_token_has_no_text(lister):
    assert [call["name"] for call in json.loads(CHAT.ask(lister).answer)] == ["water", "rest"]


@each_dialect
def test_an_earlier_call_is_shown_as_the_trained_granite_writes_it(lister, dialect):
    def length(turn):
        return dialect.whole(lister, [("user", "Hi"), turn, ("user", "And?")], tools=TOOLS).prompt_tokens

    as_text = length(Turn(answer='<tool_call>[{"name": "rest", "arguments": {}}]'))
    assert length(Turn(calls=[("rest", "{}")])) == as_text


def test_the_model_reads_a_formats_schema(start_daemon, seeded_model, folder):
    template = (
        "{% for message in messages %}{{ message.role }}: {{ message.content }}|{% endfor %}"
        "{{ raise_exception(messages[0].content) if tell }}"
    )
    daemon = start_daemon(with_template(seeded_model, template, folder), "--context", 512)
    schema = object_of(colour={"type": "string", "description": "In hex"})
    shown = json.dumps(schema, separators=(",", ":"))

    def first_message(dialect, history="Hi", **fields):
        return dialect.refusal(daemon, history, chat_template_kwargs={"tell": True}, **fields)

    for dialect in DIALECTS:
        assert shown in first_message(dialect, schema=schema)
    both = first_message(CHAT, [("system", "Be brief."), ("user", "Hi")], schema=schema)
    assert both.index("Be brief.") < both.index(shown)
    described = {"type": "json_schema", "json_schema": {"schema": schema, "description": "A paint"}}
    assert "A paint" in first_message(CHAT, response_format=described)

    counted = daemon.post("/v1/responses/input_tokens", RESPONSES.body(schema=schema))["input_tokens"]
    assert counted == RESPONSES.whole(daemon, schema=schema, max_tokens=1).prompt_tokens

    plain = CHAT.whole(daemon, max_tokens=1).prompt_tokens
    assert CHAT.whole(daemon, max_tokens=1, json_schema=schema).prompt_tokens == plain

    huge = first_message(CHAT, schema={"enum": list(range(200)), "description": "A shelf"})
    assert "A shelf" in huge
    assert "14,15]" in huge


def test_verbosity_becomes_an_instruction(start_daemon, seeded_model, folder):
    template = "{{ raise_exception(messages[0].content) if tell }}{{ messages[-1].content }}"
    daemon = start_daemon(with_template(seeded_model, template, folder))
    tell = {"chat_template_kwargs": {"tell": True}}
    assert "brief" in CHAT.refusal(daemon, verbosity="low", **tell)
    assert "detailed" in RESPONSES.refusal(daemon, text={"verbosity": "high"}, **tell)
    assert "answers" not in CHAT.refusal(daemon, verbosity="medium", **tell)
    assert "low, medium or high" in CHAT.refusal(daemon, verbosity="chatty")
