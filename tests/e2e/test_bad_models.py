"""A file that cannot be served ends the daemon with one message that names the cause."""

import itertools
import math
import os
import re

import pytest
from gguf_edit import Gguf

ROUTER = "blk.0.ffn_gate_inp.weight"


@pytest.fixture
def refusal(start_daemon):
    def start(model, *flags):
        daemon = start_daemon(model, *flags, wait=False)
        message = daemon.failure()
        assert not daemon.socket.exists()
        return message

    return start


@pytest.fixture
def bad(folder):
    return folder / "bad.gguf"


def test_a_files_text_cannot_forge_a_line_of_the_log(start_daemon, seeded_model, folder):
    forgery = "x\x1b[2J\nerror: forged"
    model = Gguf(seeded_model).set({"general.architecture": forgery}).write(folder / f"{forgery}.gguf")
    daemon = start_daemon(model, wait=False)
    assert r"x\u001b[2J\u000aerror: forged" in daemon.failure()
    assert "\x1b" not in daemon.log()


def test_a_missing_file(refusal, bad):
    assert str(bad) in refusal(bad)


@pytest.mark.parametrize(
    "content", [b"", b"<!DOCTYPE html><html>Not found</html>", b"PK\x03\x04" + bytes(99)]
)
def test_a_foreign_file(refusal, bad, content):
    bad.write_bytes(content)
    assert str(bad) in refusal(bad)


@pytest.mark.parametrize("shards", [1, 3])
def test_a_truncated_file_gets_both_sizes(refusal, models, shards):
    first = models.seeded("--shards", shards)
    last = max(first.parent.glob("*.gguf"))
    whole = last.read_bytes()
    last.write_bytes(whole[:-4096])
    message = refusal(first).replace(",", "")
    assert last.name in message
    assert str(len(whole) - 4096) in message
    assert str(len(whole)) in message


def test_a_missing_shard(refusal, models):
    first, second, _ = sorted(models.seeded("--shards", 3).parent.glob("*.gguf"))
    second.unlink()
    assert second.name in refusal(first)


def test_shards_joined_with_cat(refusal, models, bad):
    bad.write_bytes(
        b"".join(path.read_bytes() for path in sorted(models.seeded("--shards", 2).parent.glob("*.gguf")))
    )
    assert "join" in refusal(bad)


def test_shards_in_the_wrong_order(refusal, models):
    first, second, third = sorted(models.seeded("--shards", 3).parent.glob("*.gguf"))
    second.write_bytes(third.read_bytes())
    assert second.name in refusal(first)


def test_a_missing_tensor(refusal, seeded_model, bad):
    file = Gguf(seeded_model)
    del file.tensors[ROUTER]
    assert ROUTER in refusal(file.write(bad))


def test_a_tensor_of_the_wrong_shape(refusal, seeded_model, bad):
    file = Gguf(seeded_model)
    file.tensors[ROUTER].shape.reverse()
    assert ROUTER in refusal(file.write(bad))


def test_an_unsupported_tensor_type(refusal, seeded_model, bad):
    file = Gguf(seeded_model)
    file.tensors[ROUTER].type = 34  # TQ1_0
    assert ROUTER in refusal(file.write(bad))


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"general.architecture": "mamba"}, "mamba"),
        ({"qwen4exp.rope.scaling.type": "linear", "qwen4exp.rope.scaling.factor": 4.0}, "RoPE scaling"),
        ({"qwen4exp.embedding_length": 0}, "embedding_length"),
        ({"tokenizer.ggml.model": "bert"}, "bert"),
    ],
    ids=["architecture", "RoPE scaling", "dimension", "tokenizer"],
)
def test_an_unsupported_model(refusal, seeded_model, bad, keys, named):
    assert named in refusal(Gguf(seeded_model).set(keys).write(bad))


def write_grown(file, shapes, path):
    """Gives tensors of both layers these shapes, as F16 in a hole at the end of the file."""
    hole_bytes = 0
    for layer, (name, shape) in itertools.product(range(2), shapes.items()):
        tensor = file.tensors[f"blk.{layer}.{name}"]
        tensor.shape, tensor.type, tensor.offset = shape, 1, len(file.data) + hole_bytes
        hole_bytes += 2 * math.prod(shape)
    file.write(path)
    os.truncate(path, path.stat().st_size + hole_bytes)


def test_a_model_that_does_not_fit_gets_the_figures(refusal, models, bad):
    heads, context = 256, 1 << 24  # 4 TiB of keys and values
    file = Gguf(models.seeded("--context", context, architecture="qwen3moe")).set(
        {"qwen3moe.attention.head_count": heads, "qwen3moe.attention.head_count_kv": heads}
    )
    grown = {f"attn_{name}.weight": [256, heads * 128] for name in "qkv"}
    write_grown(file, grown | {"attn_output.weight": [heads * 128, 256]}, bad)
    message = refusal(bad, "--context", context, "--device", "cpu")
    assert re.search(r"needs .*iB of RAM, but .*iB is available", message)
    assert 0 < int(re.search(r"the longest context that fits is (\d+)", message)[1]) < context


def test_experts_that_do_not_fit_stay_in_the_file(start_daemon, seeded_model, bad):
    experts, width = 4096, 65536  # 768 GiB of F16 in two layers
    file = Gguf(seeded_model).set(
        {"qwen4exp.expert_count": experts, "qwen4exp.expert_feed_forward_length": width}
    )
    grown = {
        "ffn_gate_inp.weight": [256, experts],
        "ffn_gate_exps.weight": [256, width, experts],
        "ffn_up_exps.weight": [256, width, experts],
        "ffn_down_exps.weight": [width, 256, experts],
    }
    write_grown(file, grown, bad)
    notes = start_daemon(bad, "--device", "cpu").status()["backend"]["notes"]
    assert re.search(r"mapped file.*768\.\d GiB.*iB", " ".join(notes))


def test_a_chat_template_that_shows_no_messages_refuses_only_chat(start_daemon, seeded_model, bad):
    daemon = start_daemon(Gguf(seeded_model).set({"tokenizer.chat_template": "[INST]"}).write(bad))
    reply = daemon.request("POST", "/v1/chat/completions", {"messages": [{"role": "user", "content": "hi"}]})
    assert "/v1/completions" in reply.error(400)["message"]
    assert daemon.complete("hi", max_tokens=1)["token_ids"]


def test_logits_that_are_not_finite_fail_only_their_request(start_daemon, seeded_model, bad):
    file = Gguf(seeded_model)
    embedding = file.tensors["token_embd.weight"]
    row_bytes = 2 * embedding.shape[0]
    start = embedding.offset + ord("!") * row_bytes
    file.data[start : start + row_bytes] = b"\xff" * row_bytes  # NaN in F16
    daemon = start_daemon(file.write(bad))

    fields = {"temperature": 0, "logprobs": 0, "logit_bias": {ord("!"): -100}}
    before = daemon.complete("fine", **fields)
    for prompt in ("oh!", "oh! " * 20):
        error = daemon.request("POST", "/v1/completions", {"prompt": prompt}).error(500)
        assert "not finite" in error["message"]
        events = daemon.request("POST", "/v1/completions", {"prompt": prompt, "stream": True}).events()
        assert events[-1] == {"error": error}
    assert daemon.complete("fine", **fields) == before
    assert daemon.status()["totals"]["failed"] == 4


def test_a_file_that_shrinks_fails_requests_but_not_the_daemon(start_daemon, seeded_model, bad):
    whole = seeded_model.read_bytes()
    bad.write_bytes(whole)
    daemon = start_daemon(bad)
    before = daemon.complete("hi", seed=1)
    os.truncate(bad, 0)  # The n-gram table is still read from it.
    assert (
        bad.name in daemon.request("POST", "/v1/completions", {"prompt": "other rows"}).error(500)["message"]
    )
    bad.write_bytes(whole)
    assert daemon.complete("hi", seed=1) == before
