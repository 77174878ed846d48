"""A real, trained model, pulled and converted by stratactl, and judged through the daemon's socket.

STRATA_TRAINED_MODEL names a file that was pulled before. Without it the model is pulled into the build
folder, once, and the tests skip if the hub does not answer.
"""

import json
import math
import os
import statistics
import subprocess
from pathlib import Path

import pytest
from ctl_harness import stratactl
from harness import BUILD, STRATACTL

DATA = Path(__file__).parent / "data"
PROSE = (DATA / "prose.txt").read_text()
EXPECTED = json.loads((DATA / "prose.expected.json").read_text())  # `make interop` checks these figures.
HUB_FAULTS = ("cannot reach the hub", "the hub answered HTTP", "broke off")


@pytest.fixture(scope="module")
def trained_model():
    if path := os.environ.get("STRATA_TRAINED_MODEL"):
        return Path(path)
    command = [STRATACTL, "pull", EXPECTED["model"], "--dir", BUILD / "models"]
    result = subprocess.run(command, capture_output=True, text=True)
    if any(fault in result.stderr for fault in HUB_FAULTS):
        pytest.skip(result.stderr.splitlines()[-1])
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.strip())


@pytest.fixture(scope="module")
def trained(start_shared_daemon, trained_model):
    return start_shared_daemon(trained_model, "--context", 1024)


def test_it_tokenizes_as_transformers_does(trained):
    assert trained.tokenize(PROSE) == EXPECTED["tokens"]


def test_its_perplexity_is_within_2_percent_of_transformers(trained):
    scores = trained.complete(PROSE, echo=True, logprobs=0, max_tokens=0)["logprobs"]["token_logprobs"]
    assert len(scores) == len(EXPECTED["tokens"])
    perplexity = math.exp(-statistics.fmean(scores[1:]))
    print(f"perplexity {perplexity:.3f}; {EXPECTED['perplexity']:.3f} by {EXPECTED['by']}")
    assert perplexity == pytest.approx(EXPECTED["perplexity"], rel=0.02)


@pytest.mark.parametrize(
    ("question", "answer"),
    [("What is the capital of France?", "Paris"), ("Who wrote Romeo and Juliet?", "Shakespeare")],
)
def test_it_answers_sensibly(trained, question, answer):
    reply = stratactl("chat", "--socket", trained.socket, "--temperature", 0, "--max-tokens", 48, question)
    assert answer in reply.stdout
