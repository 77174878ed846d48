"""How the daemon takes a draft layer from a file."""

import shutil

import pytest
from gguf_edit import Gguf
from harness import wait_for


def test_a_separate_draft_layer_is_loaded_and_changes_no_token(start_daemon, models):
    model, draft = models.with_draft_file(models.seeded)
    plain, drafting = start_daemon(model), start_daemon(model, "--draft-model", draft)
    fields = {"seed": 1, "max_tokens": 24}
    assert drafting.complete("hi", **fields)["token_ids"] == plain.complete("hi", **fields)["token_ids"]
    assert [daemon.status()["backend"]["experts"] for daemon in (plain, drafting)] == [2 * 8, 3 * 8]


def test_a_draft_layer_for_another_model_is_refused(start_daemon, seeded_model, models):
    _, draft = models.with_draft_file(models.seeded, architecture="qwen35moe")
    message = start_daemon(seeded_model, "--draft-model", draft, wait=False).failure()
    assert f"{draft} gives no draft layer" in message
    assert "its architecture is 'qwen35moe', not 'qwen4exp'" in message


def test_a_model_runs_without_its_own_draft_layer_if_that_is_unusable(start_daemon, models, tmp_path):
    file = Gguf(models.seeded("--draft"))
    file.tensors["blk.2.nextn.eh_proj.weight"].shape = [256, 512]
    daemon = start_daemon(file.write(tmp_path / "odd.gguf"))
    assert daemon.complete("hi", max_tokens=1)["token_ids"]
    assert "without the model's draft layer" in " ".join(daemon.status()["backend"]["notes"])
    assert "blk.2.nextn.eh_proj.weight has the shape" in daemon.log()


@pytest.mark.parametrize("fate", ["deleted", "replaced", "rewritten"])
def test_an_unloaded_model_comes_back_whatever_became_of_the_draft_file(start_daemon, models, tmp_path, fate):
    model, original = models.with_draft_file(models.seeded)
    draft = tmp_path / "mtp.gguf"
    shutil.copy(original, draft)
    daemon = start_daemon(model, "--draft-model", draft, "--idle-unload", "1ms")
    wait_for(lambda: daemon.status()["state"] == "unloaded", "the unloading")
    if fate == "rewritten":
        draft.write_bytes(b"half a copy")
        assert "mtp.gguf" in daemon.request("POST", "/v1/completions", {"prompt": "hi"}).error(500)["message"]
        shutil.copy(original, draft)
    else:
        draft.unlink()
    if fate == "replaced":
        draft.write_bytes(b"no model")
    assert daemon.complete("hi", max_tokens=1)["token_ids"]
    assert daemon.status()["draft_layer"]


def test_off_leaves_out_the_models_own_draft_layer(start_daemon, models, tmp_path):
    config = tmp_path / "strata.toml"
    config.write_text('draft-model = "off"\n')
    for flags, experts in [((), 3 * 8), (("--draft-model", "off"), 2 * 8), (("--config", config), 2 * 8)]:
        assert start_daemon(models.seeded("--draft"), *flags).status()["backend"]["experts"] == experts
