"""The reference models, through the socket, against the logits that transformers computed for them."""

import array
import json
import math

import pytest
from harness import ROOT

FOLDERS = [folder for base in (ROOT.parent, ROOT) if (folder := base / "shared" / "reference").is_dir()]
pytestmark = pytest.mark.skipif(not FOLDERS, reason="../shared/reference is not there")

# F16 activations may move a logit by 0.05 at most, and by 0.006 in the root mean square. A log-probability
# is a logit less a weighted mean of them all, so it may move twice as far.
LARGEST, RMS = 2 * 0.05, 2 * 0.006


@pytest.fixture(scope="module", params=["qwen4exp", "qwen35moe", "qwen3moe"])
def reference(request):
    return FOLDERS[0] / request.param


def expected_logprobs(reference, tokens):
    logits = array.array("f", (reference / "logits.f32").read_bytes())
    vocabulary = len(logits) // len(tokens)
    for position, following in enumerate(tokens[1:]):
        row = logits[position * vocabulary : (position + 1) * vocabulary]
        yield row[following] - math.log(sum(map(math.exp, row)))


@pytest.mark.parametrize(
    ("length", "flags"),
    [(None, []), (None, ["--prefill-chunk", 64]), (32, [])],
    ids=["one chunk", "several chunks", "decode windows"],
)
def test_a_scored_prompt_agrees(start_daemon, reference, length, flags):
    tokens = json.loads((reference / "tokens.json").read_text())
    daemon = start_daemon(reference / "model.gguf", "--context", 256, *flags)
    scores = daemon.complete(tokens[:length], echo=True, logprobs=0, max_tokens=0)["logprobs"][
        "token_logprobs"
    ]
    assert len(scores) == len(tokens[:length])
    errors = [
        abs(got - wanted)
        for got, wanted in zip(scores[1:], expected_logprobs(reference, tokens), strict=False)
    ]
    assert max(errors) <= LARGEST
    assert math.sqrt(sum(error**2 for error in errors) / len(errors)) <= RMS


def test_the_tokenizer_agrees(start_daemon, reference):
    daemon = start_daemon(reference / "model.gguf", "--context", 256)
    for case in json.loads((reference / "tokenizer_cases.json").read_text()):
        assert daemon.tokenize(case["text"]) == case["ids"]
