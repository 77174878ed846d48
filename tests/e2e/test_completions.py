"""/v1/completions, /tokenize and /detokenize, and the sampling that all generating routes share."""

import math

import pytest
from gguf_edit import Gguf
from models import END_OF_TURN, VOCABULARY

PATH = "/v1/completions"
PROMPT = "Once upon a time"
LONG_PROMPT = "A prompt of more than thirty-two tokens is read in chunks. " * 2
SEEDS = range(40)


def generate(daemon, prompt=PROMPT, **fields):
    return daemon.complete(prompt, **{"ignore_eos": True, "max_tokens": 24} | fields)["token_ids"]


def first_tokens(daemon, **fields):
    return {generate(daemon, max_tokens=1, seed=seed, **fields)[0] for seed in SEEDS}


@pytest.fixture(scope="module")
def likeliest(daemon):
    """The 20 likeliest tokens after PROMPT, with their probabilities, best first."""
    ranking = []
    for _ in range(20):
        bias = {token: -100 for token, _ in ranking}
        choice = daemon.complete(PROMPT, max_tokens=1, temperature=0, logprobs=0, logit_bias=bias)
        ranking.append((choice["token_ids"][0], math.exp(choice["logprobs"]["token_logprobs"][0])))
    return ranking


def test_tokenize_and_detokenize_are_inverses(daemon):
    text = 'tab\t "quotes" \\ nul\0 é 木 🌳<|im_end|>'
    tokens = daemon.tokenize(text)
    assert tokens[-1] == END_OF_TURN
    assert daemon.post("/detokenize", {"tokens": tokens}) == {"content": text}
    assert daemon.tokenize("") == []
    assert daemon.post("/detokenize", {"tokens": daemon.tokenize("é")[:1]}) == {"content": "\ufffd"}


def test_a_reply_has_openais_form_and_timings(daemon):
    reply = daemon.post(PATH, {"model": "any", "prompt": PROMPT, "ignore_eos": True, "unknown": [1]})
    prompt_tokens = len(daemon.tokenize(PROMPT))
    assert reply["object"] == "text_completion"
    assert reply["model"] == daemon.get("/v1/models")["data"][0]["id"]
    (choice,) = reply["choices"]
    assert choice | {"text": ""} == {"index": 0, "text": "", "logprobs": None, "finish_reason": "length"}
    usage, timings = reply["usage"], reply["timings"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (prompt_tokens, 16)
    assert usage["total_tokens"] == prompt_tokens + 16
    assert (timings["prompt_tokens"], timings["generated_tokens"]) == (prompt_tokens, 16)
    assert timings["prompt_ms"] > 0
    assert timings["generated_ms"] > 0


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens", "max_output_tokens"])
def test_each_name_of_the_limit_replaces_the_default(daemon, name):
    assert len(daemon.complete(PROMPT, ignore_eos=True, **{name: 20})["token_ids"]) == 20


def test_a_prompt_may_be_text_or_ids_alone_or_in_a_list(daemon):
    ids = daemon.tokenize(PROMPT)
    replies = [generate(daemon, prompt, temperature=0) for prompt in (PROMPT, ids, [PROMPT], [ids])]
    assert replies == [replies[0]] * 4


def test_a_seed_decides_the_reply_whatever_came_before(daemon):
    first = generate(daemon, seed=1)
    assert generate(daemon, LONG_PROMPT, seed=1) != first
    assert generate(daemon, seed=2) != first
    assert generate(daemon, seed=1) == first


@pytest.mark.parametrize("seed", [None, -1])
def test_replies_without_a_seed_differ(daemon, seed):
    assert generate(daemon, seed=seed) != generate(daemon, seed=seed)


@pytest.mark.parametrize("fields", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}, {"temperature": 1e-40}])
def test_the_narrowest_cut_is_greedy(daemon, fields):
    assert generate(daemon, **fields) == generate(daemon, temperature=0)


def test_top_k_keeps_the_likeliest(daemon, likeliest):
    assert first_tokens(daemon, top_k=3, temperature=50) == {token for token, _ in likeliest[:3]}
    for keeps_all in (-1, 10**12):
        assert generate(daemon, top_k=keeps_all, seed=1) == generate(daemon, top_k=0, seed=1)


def test_top_p_keeps_the_fewest_that_reach_it(daemon, likeliest):
    (first, p1), (second, p2), *_ = likeliest
    assert first_tokens(daemon, top_p=p1 + p2 / 2) == {first, second}


def test_min_p_keeps_those_near_the_best(daemon, likeliest):
    (first, p1), (second, p2), (_, p3), *_ = likeliest
    assert first_tokens(daemon, min_p=(p2 + p3) / 2 / p1) == {first, second}


def test_heat_widens_the_choice(daemon):
    assert len(first_tokens(daemon, temperature=0.2)) < len(first_tokens(daemon, temperature=5))


def test_logit_bias_forces_a_token(daemon):
    assert generate(daemon, logit_bias={"65": 100}) == [65] * 24


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty", "repetition_penalty"])
def test_penalties_change_how_often_tokens_repeat(daemon, penalty):
    encouraging = 0.3 if penalty == "repetition_penalty" else -2

    def distinct(value):
        return len(set(generate(daemon, temperature=0, max_tokens=100, **{penalty: value})))

    assert distinct(encouraging) < distinct(2)


def test_defaults_come_from_the_file(daemon, start_daemon, seeded_model, folder):
    keys = {"general.sampling.temp": 3.0, "general.sampling.top_k": 4, "general.sampling.top_p": 0.5}
    tuned = start_daemon(Gguf(seeded_model).set(keys).write(folder / "tuned.gguf"), "--context", 512)
    assert generate(tuned, seed=1) == generate(daemon, seed=1, temperature=3, top_k=4, top_p=0.5)
    assert generate(tuned, seed=1, temperature=1, top_k=0, top_p=1) == generate(daemon, seed=1)


def test_a_stop_token_ends_the_reply_unless_ignored(daemon):
    bias = {END_OF_TURN: 100}
    obeyed = daemon.complete(PROMPT, logit_bias=bias)
    assert (obeyed["text"], obeyed["token_ids"], obeyed["finish_reason"]) == ("", [END_OF_TURN], "stop")
    ignored = daemon.complete(PROMPT, logit_bias=bias, ignore_eos=True, max_tokens=3)
    assert (ignored["token_ids"], ignored["finish_reason"]) == ([END_OF_TURN] * 3, "length")


def test_logprobs_list_the_likeliest_and_ignore_the_sampling(daemon, likeliest):
    choice = daemon.complete(PROMPT, max_tokens=1, logprobs=5, temperature=3, top_k=5, seed=1)
    (top,) = choice["logprobs"]["top_logprobs"]
    assert [math.exp(value) for value in top.values()] == pytest.approx([p for _, p in likeliest[:5]])
    assert choice["logprobs"]["token_logprobs"] == [top[choice["logprobs"]["tokens"][0]]]


def test_echo_scores_a_prompt_in_the_legacy_form(daemon):
    choice = daemon.complete("aé!", echo=True, logprobs=2, max_tokens=0)
    scores = choice["logprobs"]
    assert (choice["text"], choice["token_ids"], choice["finish_reason"]) == ("aé!", [], "length")
    assert scores["tokens"] == ["a", "bytes:\\xc3", "bytes:\\xa9", "!"]
    assert scores["text_offset"] == [0, 1, 2, 2]
    assert (scores["token_logprobs"][0], scores["top_logprobs"][0]) == (None, None)
    for position in range(1, 4):
        top = scores["top_logprobs"][position]
        assert len(top) in (2, 3)
        assert top[scores["tokens"][position]] == scores["token_logprobs"][position] < 0


def test_scoring_a_reply_gives_the_logprobs_it_was_generated_with(daemon):
    made = daemon.complete(PROMPT, max_tokens=10, logprobs=0, seed=3, ignore_eos=True)
    text = daemon.tokenize(PROMPT) + made["token_ids"]
    assert len(text) <= 32  # so both run on the decode kernels, whose rows do not depend on the window
    scored = daemon.complete(text, echo=True, logprobs=0, max_tokens=0)
    assert scored["logprobs"]["token_logprobs"][-10:] == made["logprobs"]["token_logprobs"]


@pytest.mark.parametrize("prompt", [PROMPT, LONG_PROMPT], ids=["short", "long"])
@pytest.mark.parametrize("seed", range(3))
def test_a_stream_adds_up_to_the_whole_reply(daemon, prompt, seed):
    # Random bytes are mostly not UTF-8, and cut characters everywhere.
    fields = {"seed": seed, "max_tokens": 60, "echo": True, "logprobs": 2, "stop": ["e", "t "]}
    whole = daemon.complete(prompt, **fields)
    chunks = daemon.stream(PATH, {"prompt": prompt, "return_token_ids": True} | fields)
    choices = [chunk["choices"][0] for chunk in chunks]

    assert whole["text"].startswith(prompt)
    assert "".join(choice["text"] for choice in choices) == whole["text"]
    assert [token for choice in choices for token in choice["token_ids"]] == whole["token_ids"]
    for name, values in whole["logprobs"].items():
        assert [value for choice in choices for value in choice["logprobs"][name]] == values
    assert [choice["finish_reason"] for choice in choices if choice["finish_reason"]] == [
        whole["finish_reason"]
    ]
    assert chunks[-1]["timings"]["generated_tokens"] == len(whole["token_ids"])


def test_a_prompt_is_never_cut_but_the_reply_is(daemon):
    for stream in (False, True):
        error = daemon.request("POST", PATH, {"prompt": [1] * 700, "stream": stream}).error(400)
        assert error["code"] == "context_length_exceeded"
        assert "maximum context length is 512 tokens" in error["message"]
        assert "700" in error["message"]
    assert len(generate(daemon, [1] * 100, max_tokens=64000)) == 412
    assert len(generate(daemon, [VOCABULARY - 1] * 511, max_tokens=10**15)) == 1
    scored = daemon.complete([1] * 512, echo=True, logprobs=0, max_tokens=0)
    assert len(scored["logprobs"]["tokens"]) == 512
