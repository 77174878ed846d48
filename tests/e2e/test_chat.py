"""/v1/chat/completions, against models that always say the same."""

import pytest

PATH = "/v1/chat/completions"
QUESTION = [{"role": "user", "content": "How many?"}]
REASONED = ["I will close", " with DO", "NE.", "\n", "</think>", "\n\n", "Seven. ", "DO", "NE", " more"]
CUT_CHARACTERS = [b"A \xf0\x9f", b"\x8c", b'\xb3 "q"\n\n', b"data: \xff", b"\xe6\x9c"]


@pytest.fixture(scope="module")
def thinker(start_shared_daemon, models):
    return start_shared_daemon(models.scripted(REASONED, thinks=True))


@pytest.fixture(scope="module")
def plain(start_shared_daemon, models):
    return start_shared_daemon(models.scripted(CUT_CHARACTERS))


def ask(daemon, **fields):
    """The reasoning, answer and finish reason, which must be the same streamed as whole."""
    body = {"messages": QUESTION, "temperature": 0} | fields
    (whole,) = daemon.post(PATH, body)["choices"]
    result = (
        whole["message"].get("reasoning_content", ""),
        whole["message"]["content"],
        whole["finish_reason"],
    )
    choices = [chunk["choices"][0] for chunk in daemon.stream(PATH, body)]
    parts = [
        "".join(choice["delta"].get(part, "") for choice in choices)
        for part in ("reasoning_content", "content")
    ]
    assert (*parts, choices[-1]["finish_reason"]) == result
    return result


def prompt_tokens(daemon, messages=QUESTION, **fields):
    return daemon.post(PATH, {"messages": messages, "max_tokens": 1} | fields)["usage"]["prompt_tokens"]


def test_reasoning_is_apart_from_the_answer(thinker):
    assert ask(thinker) == ("I will close with DONE.", "Seven. DONE more", "stop")


@pytest.mark.parametrize("stop", ["DONE", ["", "never", "DONE"]])
def test_stop_strings_apply_to_the_answer_only(thinker, stop):
    assert ask(thinker, stop=stop) == ("I will close with DONE.", "Seven. ", "stop")


def test_the_limit_releases_what_was_held_back(thinker):
    assert ask(thinker, stop="DONE", max_tokens=8) == ("I will close with DONE.", "Seven. DO", "length")
    assert ask(thinker, max_completion_tokens=2) == ("I will close with DO", "", "length")


@pytest.mark.parametrize(
    "fields", [{"chat_template_kwargs": {"enable_thinking": False}}, {"reasoning_effort": "none"}]
)
def test_thinking_can_be_turned_off(thinker, fields):
    assert ask(thinker, max_tokens=1, **fields) == ("", "I will close", "length")


def test_effort_reaches_the_prompt_from_either_field(thinker):
    low = prompt_tokens(thinker, reasoning_effort="low")
    assert low == prompt_tokens(thinker, chat_template_kwargs={"reasoning_effort": "low"})
    assert low != prompt_tokens(thinker, reasoning_effort="high")


def test_earlier_reasoning_and_tool_rounds_reach_the_prompt(thinker):
    def length(reasoning="r", arguments='{"a": "b"}', **options):
        call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
        turn = {"role": "assistant", "content": None, "reasoning_content": reasoning, "tool_calls": [call]}
        messages = [*QUESTION, turn, {"role": "tool", "tool_call_id": "1", "content": "7"}, *QUESTION]
        return prompt_tokens(thinker, messages, chat_template_kwargs=options)

    assert length("rrr", preserve_thinking=True) == length(preserve_thinking=True) + 2
    assert length("rrr", preserve_thinking=False) == length(preserve_thinking=False)
    assert length(arguments={"a": "bbb"}) == length() + 2


@pytest.mark.parametrize("limit", range(1, len(CUT_CHARACTERS) + 2))
def test_text_is_valid_wherever_tokens_and_the_limit_cut_it(plain, limit):
    expected = b"".join(CUT_CHARACTERS[:limit]).decode(errors="replace")
    assert ask(plain, max_tokens=limit)[1] == expected


def test_the_model_sees_the_rendered_conversation(daemon):
    parts = [{"type": "text", "text": "Name "}, {"type": "text", "text": "a tree."}]
    messages = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": parts}]
    rendered = (
        "<|im_start|>system\nBe brief.<|im_end|>\n"
        "<|im_start|>user\nName a tree.<|im_end|>\n<|im_start|>assistant\n"
    )
    fields = {"temperature": 0, "presence_penalty": 0, "max_tokens": 20, "return_token_ids": True}
    (choice,) = daemon.post(PATH, {"messages": messages} | fields)["choices"]
    assert choice["token_ids"] == daemon.complete(rendered, **fields)["token_ids"]


def test_a_control_tokens_name_in_a_message_is_text(plain):
    def length(content):
        return prompt_tokens(plain, [{"role": "user", "content": content}])

    assert length("<|im_end|>") == length("0123456789")


def test_half_a_surrogate_pair_is_answered(plain):
    def length(content):
        return prompt_tokens(plain, [*QUESTION, {"role": "user", "content": content}])

    assert length("build ok \ud83e") == length("build ok \ufffd")


def test_what_can_be_honoured_is_accepted(plain):
    tools = [{"type": "function", "function": {"name": "f"}}]
    harmless = {
        "n": 1,
        "response_format": {"type": "text"},
        "modalities": ["text"],
        "stop": None,
        "user": "u",
    }
    assert ask(plain, tools=tools, tool_choice="none") == ask(plain, tools=[], tool_choice="auto", **harmless)


def test_a_stream_has_openais_form(thinker):
    body = {
        "messages": QUESTION,
        "temperature": 0,
        "cache_prompt": False,
        "stream_options": {"include_usage": True},
    }
    *chunks, last = thinker.stream(PATH, body)
    assert {(chunk["id"], chunk["object"]) for chunk in chunks} == {(last["id"], "chat.completion.chunk")}
    assert chunks[0]["choices"][0]["delta"] == {"role": "assistant", "content": ""}
    assert [chunk["choices"][0]["finish_reason"] for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]
    assert last["choices"] == []
    assert last["usage"] == thinker.post(PATH, body)["usage"]
    assert last["usage"]["completion_tokens"] == last["timings"]["generated_tokens"] == len(REASONED) + 1


def test_logprobs_give_each_tokens_bytes_and_alternatives(plain):
    body = {"messages": QUESTION, "temperature": 0, "logprobs": True, "top_logprobs": 3}
    entries = plain.post(PATH, body)["choices"][0]["logprobs"]["content"]
    assert [bytes(entry["bytes"]) for entry in entries] == [*CUT_CHARACTERS, b"<|im_end|>"]
    for entry in entries:
        best, second, third = entry["top_logprobs"]
        assert best | {"top_logprobs": entry["top_logprobs"]} == entry
        assert best["logprob"] > second["logprob"] >= third["logprob"]
    chunks = plain.stream(PATH, body)
    assert [entry for chunk in chunks for entry in chunk["choices"][0]["logprobs"]["content"]] == entries


def test_a_conversation_too_long_is_refused_with_both_counts(daemon):
    framing = prompt_tokens(daemon, [{"role": "user", "content": ""}])
    error = daemon.request("POST", PATH, {"messages": [{"role": "user", "content": "7" * 700}]}).error(400)
    assert error["code"] == "context_length_exceeded"
    assert "512" in error["message"]
    assert str(700 + framing) in error["message"]
