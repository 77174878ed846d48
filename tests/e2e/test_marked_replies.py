"""gpt-oss, Gemma 4 and Llama 3 in every dialect: scripted models with their templates and control tokens."""

import json
from dataclasses import dataclass

import gguf
import pytest
from dialects import CHAT, DIALECTS, Turn, object_of
from harness import ROOT

each_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=repr)

TOOLS = {"water": object_of(plant="string", litres="integer")}
CALL = ("water", {"plant": 'Fern "é"', "litres": 2})
JSON = ['{"plant": "Fern', ' \\"é\\"", ', '"litres": 2}']
THINKING = {"enable_thinking": True}


@dataclass
class Family:
    markers: str
    thought: list
    answer_opening: list
    call: list
    stop: str

    @property
    def reasoning(self):
        return "Hm." if self.thought else ""


FAMILIES = {
    "harmony": Family(
        "<|start|> <|channel|> <|constrain|> <|message|> <|end|> <|call|> <|return|>",
        ["<|channel|>", "analysis", "<|message|>", "Hm", ".", "<|end|>", "<|start|>", "assistant"],
        ["<|channel|>", "final", "<|message|>"],
        [
            "<|channel|>",
            "comment",
            "ary",
            " to=functions.water ",
            "<|constrain|>",
            "json",
            "<|message|>",
            *JSON,
            "<|call|>",
        ],
        "<|return|>",
    ),
    "gemma": Family(
        '<|turn> <turn|> <|think|> <|channel> <channel|> <|tool> <tool|> <|tool_call> <tool_call|> <|"|> '
        "<|tool_response> <tool_response|>",
        ["<|channel>", "thought\n", "Hm", ".", "<channel|>"],
        [],
        [
            "<|tool_call>",
            "call:water{plant:",
            '<|"|>',
            'Fern "é"',
            '<|"|>',
            ",litres:2}",
            "<tool_call|>",
            "<|tool_response>",
        ],
        "<turn|>",
    ),
    "llama": Family(
        "<|start_header_id|> <|end_header_id|> <|python_tag|> <|eom_id|> <|eot_id|>",
        [],
        [],
        ["<|python_tag|>", '{"name": "water", ', '"parameters": ', *JSON, "}", "<|eom_id|>"],
        "<|eot_id|>",
    ),
}


@pytest.fixture(scope="module", params=FAMILIES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def family(name):
    return FAMILIES[name]


@pytest.fixture(scope="module")
def template(name):
    return ROOT / f"tests/unit/text/templates/{name}.jinja"


def scripted_model(models, family, template, script):
    """Its path, and each piece's first token. The markers follow the script, so that all are there."""
    markers = family.markers.split()
    pieces = [*script, *markers]
    options = ["--template", template, "--context", 16384, "--draft-script", "rrrrw"]
    path = models.scripted([*pieces, "<|im_end|>"], *options)
    types = gguf.GGUFReader(path, "r+").fields["tokenizer.ggml.token_type"]
    ids = {}
    for token, piece in enumerate(pieces, len(types.data) - len(pieces)):
        ids.setdefault(piece, token)
        if piece in markers:
            types.parts[types.data[token]][0] = gguf.TokenType.CONTROL
    return path, ids


@pytest.fixture(scope="module")
def start(start_shared_daemon, models, family, template):
    def start(script):
        path, ids = scripted_model(models, family, template, script)
        daemon = start_shared_daemon(path)
        daemon.ids = ids
        return daemon

    return start


@pytest.fixture(scope="module")
def caller(start, family):
    return start([*family.thought, *family.call])


@pytest.fixture(scope="module")
def speaker(start, family):
    return start(
        [*family.thought, *family.answer_opening, '{"tree": "Oak ', '<|end|><channel|>"}', family.stop]
    )


ANSWER = '{"tree": "Oak <|end|><channel|>"}'


@each_dialect
@pytest.mark.parametrize(
    "fields", [{}, {"schema": object_of(tree="string")}, {"schema": object_of(tree="string"), "tools": TOOLS}]
)
def test_reasoning_and_the_answer_come_apart(speaker, family, dialect, fields):
    assert dialect.ask(speaker, **fields, **THINKING) == Turn(family.reasoning, ANSWER)


@each_dialect
@pytest.mark.parametrize(
    "fields", [{}, {"choice": "required"}, {"choice": "water"}, {"schema": object_of(done="boolean")}]
)
def test_a_call_is_read(caller, family, dialect, fields):
    turn = dialect.ask(caller, tools=TOOLS, **fields, **THINKING)
    assert (turn.reasoning, turn.answer, turn.arguments(), turn.cut) == (family.reasoning, "", [CALL], False)


@pytest.mark.parametrize("fields", [{}, {"schema": {"type": "object"}}])
def test_a_strict_call_is_held_to_its_schema(caller, fields):
    def call(litres):
        body = CHAT.body(
            tools={"water": object_of(plant="string", litres=litres)}, max_tokens=30, **fields, **THINKING
        )
        body["tools"][0]["function"]["strict"] = True
        return CHAT.read_whole(caller.post(CHAT.path, body))

    assert call("integer").arguments() == [CALL]
    assert "2" not in call({"const": 3}).calls[0][1]


@pytest.mark.parametrize("stream", [False, True])
def test_ollama_gets_thinking_and_the_call(caller, family, stream):
    body = {"messages": [{"role": "user", "content": "Hi"}], "stream": stream, "think": bool(family.thought)}
    body |= {"tools": [CHAT.tool(*tool) for tool in TOOLS.items()], "options": {"temperature": 0}}
    messages = [
        json.loads(line)["message"] for line in caller.request("POST", "/api/chat", body).body.splitlines()
    ]
    assert (
        "".join(message.get("thinking", "") + message["content"] for message in messages) == family.reasoning
    )
    calls = [call["function"] for message in messages for call in message.get("tool_calls", [])]
    assert [(call["name"], call["arguments"]) for call in calls] == [CALL]


@each_dialect
def test_thinking_is_cut_short_or_turned_off(speaker, family, dialect):
    bias = {speaker.ids[piece]: 5 for piece in family.answer_opening[1:2]}  # Its second choice of channel.
    short = dialect.ask(speaker, thinking_budget=2, logit_bias=bias, **THINKING)
    assert short == Turn(family.reasoning[:2], ANSWER)
    assert dialect.ask(speaker, enable_thinking=False, logit_bias=bias) == Turn("", ANSWER)


@each_dialect
def test_the_cache_resumes_at_every_turn_of_a_task(caller, dialect):
    history, known = [("system", f"Be {dialect}."), ("user", "Water it.")], 0
    for result in ("dry", "wet", "soaked"):
        turn = dialect.whole(caller, history, tools=TOOLS, max_tokens=1, **THINKING)
        assert turn.cached_tokens >= known
        known = turn.prompt_tokens - len("<|start|>assistant")
        history += [Turn("Hm.", "Wait.", [(CALL[0], json.dumps(CALL[1]))]), ("tool", result)]


@each_dialect
def test_a_marker_in_any_text_of_a_request_stays_text(caller, family, dialect):
    def length(text):
        turn = Turn(text, text, [("water", json.dumps({"plant": text}))])
        history = [("system", text), ("user", text), Turn(answer=text), ("user", text), turn, ("tool", text)]
        return dialect.whole(caller, history, tools=TOOLS, max_tokens=1, **THINKING).prompt_tokens

    markers = family.markers.replace(" ", "") + "<|channel|>final<|message|>"
    assert length(markers) == length(markers.replace("|", "!"))


def test_a_template_is_refused_if_the_model_lacks_its_markers(start_daemon, seeded_model):
    template = ROOT / "tests/unit/text/templates/harmony.jinja"
    assert "<|start|>" in start_daemon(seeded_model, "--chat-template", template, wait=False).failure()
