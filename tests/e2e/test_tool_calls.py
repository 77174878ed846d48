"""A call that reaches the client is the one that the model meant, and a strict tool's is valid."""

import json

import pytest
from dialects import CHAT, DIALECTS, RESPONSES, object_of, tagged_call

each_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=repr)

NOTE = {"note": object_of(title="string", days="integer")}
HEAT = {"heat": object_of(unit={"enum": ["C", "F"]})}


@pytest.fixture
def saying(start_daemon, models):
    return lambda *pieces: start_daemon(models.scripted(["</think>", *pieces], thinks=True))


def strict_body(dialect, tools, **fields):
    body = dialect.body(tools=tools, max_tokens=200, **fields)
    for tool in body["tools"]:
        tool.get("function", tool)["strict"] = True
    return body


def test_slips_in_the_tags_stay_out_of_the_values(saying):
    daemon = saying(
        "<tool_call>\n<function=note>\n<parameter=title>\nSeeds\n",
        "<parameter=days>\n3\n</parameter>\n</function>\n",
        "</function_invocation>\n</tool_call>",
    )
    for dialect in DIALECTS:
        turn = dialect.ask(daemon, tools=NOTE)
        assert (turn.answer, turn.arguments()) == ("", [("note", {"title": "Seeds", "days": 3})])


def test_a_repeated_parameter_is_sent_once(saying):
    daemon = saying(
        "<tool_call>\n<function=note>\n<parameter=title>\nBulbs",
        "<parameter=days>\n3\n</parameter>\n",
        "<parameter=title>\nSeeds\n</parameter>\n</function>\n</tool_call>",
    )
    for dialect in DIALECTS:
        ((_, arguments),) = dialect.ask(daemon, tools=NOTE).calls
        assert json.loads(arguments, object_pairs_hook=list) == [("title", "Seeds"), ("days", 3)]


def test_a_misspelt_end_tag_stays_out_of_a_strict_call(saying):
    daemon = saying(
        "<tool_call>",
        "\n<function=note>\n<parameter=title>\n",
        "Seeds\n</title>\n",
        "<parameter=days>\n3\n</parameter>\n</function>",
        "\n</tool_call>",
    )
    for dialect in DIALECTS:
        turn = dialect.read_whole(daemon.post(dialect.path, strict_body(dialect, NOTE)))
        assert turn.arguments() == [("note", {"title": "Seeds", "days": 3})]


def test_a_call_in_a_fence_is_text(saying):
    pieces = ["```\n", *tagged_call("note", title="Seeds", days=3), "\n```\nI have not done it."]
    daemon = saying(*pieces)
    for dialect in DIALECTS:
        turn = dialect.ask(daemon, tools=NOTE)
        assert (turn.answer, turn.calls) == ("".join(pieces), [])


def test_a_call_of_a_tool_that_is_not_on_offer_is_text(saying):
    pieces = tagged_call("heat", unit="C")
    daemon = saying(*pieces)
    only_note = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "note"}]}
    turns = [dialect.ask(daemon, tools=NOTE) for dialect in DIALECTS]
    turns.append(RESPONSES.ask(daemon, tools=NOTE | HEAT, tool_choice=only_note))
    for turn in turns:
        assert (turn.answer, turn.calls) == ("".join(pieces), [])


def test_a_strict_tool_is_held_to_its_schema_under_auto(saying):
    daemon = saying(
        "So.", "<tool_call>", "\n<function=heat>\n<parameter=unit>\n", "Kelvin", "\n</parameter>\n</function>"
    )
    assert CHAT.ask(daemon, tools=HEAT).arguments() == [("heat", {"unit": "Kelvin"})]
    for dialect in DIALECTS:
        turn = dialect.read_whole(daemon.post(dialect.path, strict_body(dialect, HEAT)))
        assert turn.answer.startswith("So.")
        name, arguments = turn.calls[0]  # Once off its script, the model babbles on to the limit.
        assert (name, json.loads(arguments)) in [("heat", {"unit": "C"}), ("heat", {"unit": "F"})]


def test_strict_changes_no_valid_call(saying):
    daemon = saying(*tagged_call("note", days=3, title="a <b>\n</b>"))
    for dialect in DIALECTS:
        turn = dialect.read_whole(daemon.post(dialect.path, strict_body(dialect, NOTE)))
        assert turn.arguments() == [("note", {"days": 3, "title": "a <b>\n</b>"})]


@each_dialect
def test_a_strict_schema_that_cannot_be_enforced_is_refused_under_auto(saying, dialect):
    body = strict_body(dialect, {"heat": object_of(unit={"not": {"const": "K"}})})
    message = dialect.error(saying("Hi").request("POST", dialect.path, body), 400)
    assert "the tool heat is strict" in message
    assert "properties.unit.not" in message


def test_a_custom_tool_is_held_to_its_grammar(saying):
    daemon = saying(
        "<tool_call>", "\n<function=heat>\n<parameter=input>\n", "Kelvin", "\n</parameter>\n</function>"
    )

    def ask(syntax, definition):
        tool = {
            "type": "custom",
            "name": "heat",
            "format": {"type": "grammar", "syntax": syntax, "definition": definition},
        }
        return daemon.request(
            "POST", RESPONSES.path, {"input": "Hi", "tools": [tool], "max_output_tokens": 200}
        )

    for syntax, definition, held in [
        ("regex", "C|K[a-z]+", "Kelvin"),
        ("regex", "C", "C"),
        ("lark", 'start: "F"', "F"),
    ]:
        output = json.loads(ask(syntax, definition).body)["output"]
        assert next(item["input"] for item in output if item["type"] == "custom_tool_call") == held
    for syntax, definition in [("lark", 'start: "(" start ")"'), ("regex", "a)(b"), ("ebnf", "")]:
        assert "tools[0].format" in RESPONSES.error(ask(syntax, definition), 400)


def test_a_set_has_no_item_twice(saying):
    daemon = saying('["oak"', ',"oak"', "]")
    schema = {"type": "array", "items": {"enum": ["oak", "ash"]}, "minItems": 2}
    assert json.loads(CHAT.ask(daemon, schema=schema).answer) == ["oak", "oak"]
    for dialect in DIALECTS:
        turn = dialect.ask(daemon, schema=schema | {"uniqueItems": True}, max_tokens=200)
        assert json.loads(turn.answer) == ["oak", "ash"]
