"""What users of llama-server, vLLM, LM Studio and Ollama send is honoured, or refused by name."""

import json
import re

import pytest
from dialects import CHAT, DIALECTS, MESSAGES, RESPONSES, Turn, object_of

COMPLETIONS = "/v1/completions"
SCHEMA = object_of(tree={"const": "oak"})

each_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=repr)


@pytest.fixture(scope="module")
def thinker(start_shared_daemon, models):
    return start_shared_daemon(models.scripted(["Hm.", "</think>", "\n\n", "Sure."], thinks=True))


def tokens(daemon, **fields):
    return daemon.complete("abcabc", **{"seed": 1, "ignore_eos": True} | fields)["token_ids"]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"repeat_penalty": 0.1}, {"repetition_penalty": 0.1}),
        ({"repeat_penalty": 0.1, "repeat_last_n": -1}, {"repetition_penalty": 0.1}),
        ({"n_predict": 3}, {"max_tokens": 3}),
        ({"n_predict": 3, "max_tokens": 9}, {"max_tokens": 3}),
        ({"n_predict": -1}, {"max_tokens": 9999}),
        ({"max_tokens": -1}, {"max_tokens": 9999}),
        ({"logit_bias": [[7, 100], [8, False]]}, {"logit_bias": {"7": 100, "8": -100}}),
        (
            {"options": {"num_predict": 3, "temperature": 0, "num_ctx": 9}},
            {"max_tokens": 3, "temperature": 0},
        ),
    ],
)
def test_an_option_is_known_by_its_other_names(daemon, theirs, ours):
    assert tokens(daemon, **theirs) == tokens(daemon, **ours) != tokens(daemon)


def test_values_that_ask_for_nothing_are_accepted(daemon):
    defaults = {
        "mirostat": 0,
        "typical_p": 1.0,
        "dry_multiplier": 0,
        "top_n_sigma": -1,
        "grammar": "",
        "lora": [],
    }
    defaults |= {
        "repeat_last_n": 64,
        "min_tokens": 0,
        "skip_special_tokens": True,
        "best_of": 1,
        "keep_alive": "5m",
    }
    assert tokens(daemon, **defaults) == tokens(daemon)
    assert tokens(daemon, repeat_penalty=0.1, repeat_last_n=0) == tokens(daemon)


def test_penalties_count_only_their_window(daemon):
    """Nothing but a penalty keeps token 7 from being chosen."""
    fields = {"temperature": 0, "max_tokens": 400, "logit_bias": {"7": 100}, "frequency_penalty": 2}
    assert set(tokens(daemon, **fields, repeat_last_n=8)) == {7}
    assert set(tokens(daemon, **fields, repeat_last_n=-1)) > {7}


def test_only_thinking_may_be_cleared_from_a_context(daemon):
    def edits(kind):
        return {"context_management": {"edits": [{"type": kind}]}}

    assert MESSAGES.whole(daemon, max_tokens=1, **edits("clear_thinking_20251015")).prompt_tokens > 0
    message = MESSAGES.refusal(daemon, **edits("clear_tool_uses_20250919"))
    assert message.startswith(
        "Strata does not support the clear_tool_uses_20250919 context management strategy"
    )


def test_a_stop_token_of_the_clients_ends_the_reply(daemon):
    free = tokens(daemon)
    choice = daemon.complete("abcabc", seed=1, ignore_eos=True, stop_token_ids=[free[3], 300])
    assert (choice["token_ids"], choice["finish_reason"]) == (free[: free.index(free[3]) + 1], "stop")


@pytest.mark.parametrize(
    "fields",
    [
        {"json_schema": SCHEMA},
        {"guided_json": SCHEMA},
        {"guided_json": json.dumps(SCHEMA)},
        {"structured_outputs": {"json": SCHEMA, "disable_any_whitespace": False}},
        {"format": SCHEMA},
        *(dialect.format(SCHEMA) for dialect in DIALECTS),
    ],
)
def test_a_schema_binds_every_route_in_any_spelling(daemon, fields):
    answers = [dialect.whole(daemon, max_tokens=400, **fields).answer for dialect in DIALECTS]
    for answer in [*answers, daemon.complete("hi", max_tokens=400, **fields)["text"]]:
        assert json.loads(answer) == {"tree": "oak"}


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"guided_choice": ['"oak"', "é\nlm"]}, '"oak"|é\nlm'),
        ({"structured_outputs": {"choice": ["<b>"]}}, "<b>"),
        ({"guided_regex": r"\d{3}-[a-c]|x"}, r"\d{3}-[a-c]|x"),
        ({"structured_outputs": {"regex": r'"\w{2}\\'}}, r'"\w{2}\\'),
    ],
)
def test_choices_and_patterns_bind_plain_text(daemon, thinker, fields, pattern):
    for seed in range(4):
        assert re.fullmatch(pattern, daemon.complete("hi", seed=seed, **fields)["text"])
    turn = CHAT.ask(thinker, max_tokens=99, **fields)
    assert turn.reasoning == "Hm."
    assert re.fullmatch(pattern, turn.answer)


@each_dialect
@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"grammar": 'root ::= "a"'}, "grammar"),
        ({"structured_outputs": {"grammar": "x"}}, "structured_outputs.grammar"),
        ({"guided_json": SCHEMA, "guided_choice": ["a"]}, "guided_json and guided_choice"),
        ({"guided_regex": "a)(b"}, "guided_regex"),
        ({"guided_choice": []}, "guided_choice"),
        ({"mirostat": 2}, "mirostat"),
        ({"options": {"typical_p": 0.5}}, "options.typical_p"),
        ({"min_tokens": 5}, "min_tokens"),
        ({"parse_tool_calls": False}, "parse_tool_calls"),
        ({"generation_prompt": "x"}, "generation_prompt"),
        ({"response_fields": ["content"]}, "response_fields"),
        ({"regex": "a+"}, "guided_regex"),
        ({"do_sample": False}, "do_sample"),
        ({"num_beams": 4}, "num_beams"),
        ({"repeat_penalty": 1.1, "repetition_penalty": 1.2}, "repetition_penalty and repeat_penalty"),
        ({"add_generation_prompt": False}, "add_generation_prompt"),
        ({"continue_final_message": True}, "continue_final_message"),
        ({"chat_template": "{{ messages }}"}, "chat_template"),
        ({"prompt": "hi"}, "prompt"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(daemon, dialect, fields, named):
    assert named in dialect.refusal(daemon, **fields)


@pytest.mark.parametrize("dialect", [MESSAGES, RESPONSES], ids=repr)
def test_fields_of_chat_completions_are_not_lost_on_the_other_routes(daemon, dialect):
    assert "n is not supported" in dialect.refusal(daemon, n=2)
    history = CHAT.body([("user", "Hi"), Turn(calls=[("f", "{}")])])["messages"]
    assert "[1].tool_calls" in dialect.refusal(daemon, **{dialect.history_field: history})


@each_dialect
@pytest.mark.parametrize("name", ["system", "instructions"])
def test_system_text_may_stand_beside_the_messages(daemon, dialect, name):
    beside = dialect.whole(daemon, max_tokens=9, **{name: "Be brief."})
    among = dialect.whole(daemon, [("system", "Be brief."), ("user", "Hi")], max_tokens=9)
    assert (beside, beside.prompt_tokens) == (among, among.prompt_tokens)
    assert (
        name in daemon.request("POST", COMPLETIONS, {"prompt": "hi", name: "Be brief."}).error(400)["message"]
    )


def test_a_call_in_the_older_form_stays_in_the_history(thinker):
    body = CHAT.body([("user", "Hi"), Turn(calls=[("water", '{"litres": 2}')]), ("tool", "Done.")])
    expected = thinker.post(CHAT.path, body)["usage"]["prompt_tokens"]
    _, call, result = body["messages"]
    call["function_call"] = call.pop("tool_calls")[0]["function"]
    result |= {"role": "function", "name": "water", "tool_call_id": None}
    assert thinker.post(CHAT.path, body)["usage"]["prompt_tokens"] == expected


@each_dialect
def test_a_last_message_of_the_assistants_is_continued_on_request(daemon, dialect):
    rendered = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nAn oak"
    history = [("user", "Hi"), ("assistant", "An oak")]
    turn = dialect.ask(
        daemon, history, max_tokens=9, continue_final_message=True, add_generation_prompt=False
    )
    assert turn.prompt_tokens == len(daemon.tokenize(rendered))
    assert turn.answer == daemon.complete(rendered, temperature=0, max_tokens=9)["text"]
    assert (
        dialect.whole(daemon, history, max_tokens=1, continue_final_message=False).prompt_tokens
        > turn.prompt_tokens
    )
    assert "format" in dialect.refusal(daemon, history, continue_final_message=True, schema=SCHEMA)


@pytest.mark.parametrize("start", [Turn(reasoning="So far"), ("assistant", "<think>\nSo far")])
def test_unfinished_reasoning_is_continued_as_reasoning(thinker, start):
    turn = CHAT.ask(thinker, [("user", "Hi"), start], continue_final_message=True)
    assert turn == Turn("Hm.", "Sure.")
    assert turn.prompt_tokens == CHAT.whole(thinker).prompt_tokens + len("So far")


@each_dialect
def test_thinking_is_turned_off_or_left_out(thinker, dialect):
    assert dialect.ask(thinker, think=False, max_tokens=1) == Turn(answer="Hm.", cut=True)
    assert dialect.ask(thinker, include_reasoning=False) == Turn(answer="Sure.")


def test_special_tokens_can_be_tokenised_as_text(daemon):
    body = {"content": "<|im_end|>", "parse_special": False}
    assert daemon.post("/tokenize", body)["tokens"] == list(b"<|im_end|>")
