"""The trained model and the reference model, as other implementations see them."""

import json
from pathlib import Path

import llama_cpp
import numpy as np
import pytest
from harness import ROOT
from peers import TOOLS, llama_tool, output_of
from test_trained_model import DATA, EXPECTED, trained_model  # noqa: F401 (a fixture)

REFERENCE = ROOT.parent / "shared/reference/qwen4exp"


def test_the_stored_expectation_is_what_transformers_computes():
    script = Path(__file__).with_name("score_with_transformers.py")
    python = [TOOLS / "transformers/bin/python", "-I"]  # Without PYTHONPATH, which is for our own version.
    fresh = json.loads(output_of(*python, script, EXPECTED["model"], DATA / "prose.txt"))
    assert fresh["tokens"] == EXPECTED["tokens"]
    assert fresh["perplexity"] == pytest.approx(EXPECTED["perplexity"], rel=1e-4)


def test_llama_cpp_accepts_the_converted_model(trained_model):  # noqa: F811
    tokens = llama_tool("tokenize", "-m", trained_model, "-f", DATA / "prose.txt", "--ids")
    assert json.loads(tokens) == EXPECTED["tokens"]
    question = "What is the capital of France?"
    flags = ["--jinja", "--single-turn", "--temp", 0, "-n", 16, "-c", 256, "-t", 1]
    assert "Paris" in llama_tool("completion", "-m", trained_model, "-p", question, *flags)


@pytest.mark.skipif(not REFERENCE.exists(), reason="the reference models are absent")
@pytest.mark.parametrize("batch", [256, 1])
def test_llama_cpp_agrees_on_the_qwen4exp_reference(batch):
    tokens = json.loads((REFERENCE / "tokens.json").read_text())
    expected = np.fromfile(REFERENCE / "logits.f32", np.float32).reshape(len(tokens), -1)
    options = {"n_ctx": 256, "n_batch": batch, "n_threads": 1, "n_threads_batch": 1, "verbose": False}
    model = llama_cpp.Llama(str(REFERENCE / "model.gguf"), logits_all=True, **options)
    model.eval(tokens)
    errors = model.scores[: len(tokens)] - expected
    largest, rms = np.abs(errors).max(), np.sqrt(np.mean(errors**2))
    print(f"llama-cpp-python {llama_cpp.__version__}, batch {batch}: largest {largest:.5f}, rms {rms:.5f}")
    # The reference's limits for F16 activations and cache.
    assert largest < 0.05
    assert rms < 0.006
