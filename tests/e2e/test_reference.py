"""The reference models, through the socket, against the logits that transformers computed for them."""

import array
import json
import math

import pytest
from gguf_edit import Gguf
from harness import ROOT
from models import runnable

REFERENCE = ROOT / "tests/data/reference"
FAMILIES = sorted(path.name for path in REFERENCE.iterdir() if path.is_dir())

# F16 activations may move a logit by 0.05 at most, and by 0.006 in the root mean square. A log-probability
# is a logit less a weighted mean of them all, so it may move twice as far.
LARGEST, RMS = 2 * 0.05, 2 * 0.006


def expected_logprobs(reference, tokens):
    logits = array.array("f", (reference / "logits.f32").read_bytes())
    vocabulary = len(logits) // len(tokens)
    for position, following in enumerate(tokens[1:]):
        row = logits[position * vocabulary : (position + 1) * vocabulary]
        yield row[following] - math.log(sum(map(math.exp, row)))


def assert_agrees(daemon, reference, length=None, limits=(LARGEST, RMS)):
    tokens = json.loads((reference / "tokens.json").read_text())
    answer = daemon.complete(tokens[:length], echo=True, logprobs=0, max_tokens=0)
    scores = answer["logprobs"]["token_logprobs"]
    assert len(scores) == len(tokens[:length])
    errors = [
        abs(got - wanted)
        for got, wanted in zip(scores[1:], expected_logprobs(reference, tokens), strict=False)
    ]
    rms = math.sqrt(sum(error**2 for error in errors) / len(errors))
    print(f"{reference.name}: log-probabilities differ by {max(errors):.5f} at most, rms {rms:.5f}")
    assert max(errors) <= limits[0]
    assert rms <= limits[1]


@pytest.mark.parametrize(
    ("length", "flags"),
    [(None, []), (None, ["--prefill-chunk", 64]), (32, [])],
    ids=["one chunk", "several chunks", "decode windows"],
)
@pytest.mark.parametrize("family", runnable(*FAMILIES))
def test_a_scored_prompt_agrees(start_daemon, family, length, flags):
    assert_agrees(start_daemon(REFERENCE / family / "model.gguf", *flags), REFERENCE / family, length)


def test_yarn_as_a_setting_does_what_the_files_keys_do(start_daemon, folder):
    plain = Gguf(REFERENCE / "qwen35/model.gguf")
    plain.set(
        {"qwen35.rope.scaling.type": "none", "qwen35.rope.scaling.factor": 1.0, "qwen35.context_length": 64}
    )
    model = plain.write(folder / "plain.gguf")
    assert start_daemon(model, "--context", 256).status()["model"]["context"] == 64
    daemon = start_daemon(model, "--yarn", 4)
    assert daemon.status()["model"]["context"] == 256
    assert "YaRN stretches 64 positions 4 times" in daemon.log()
    assert_agrees(daemon, REFERENCE / "qwen35")
