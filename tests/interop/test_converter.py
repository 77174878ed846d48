"""Every family, fresh from the newest transformers and llama.cpp's converter, in each of its layouts."""

import pytest
from peers import HERE, LLAMA_SOURCE, transformers_python
from test_images import assert_agrees_on_images
from test_quantised import LARGEST_LIMIT, RMS_LIMIT
from test_reference import FAMILIES, assert_agrees


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    transformers_python(HERE / "reference_models.py", LLAMA_SOURCE, folder, "--variants")
    assert sorted(path.name for path in folder.iterdir()) == FAMILIES
    return folder


@pytest.mark.parametrize("layout", ["model.gguf", "fused.gguf"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_logits_are_transformers(start_daemon, fresh, family, layout):
    assert_agrees(start_daemon(fresh / family / layout), fresh / family)


@pytest.mark.parametrize("family", ["qwen4exp", "qwen35moe", "qwen35", "qwen3next"])
def test_a_draft_layer_loads_from_the_model_or_from_its_own_file(start_daemon, fresh, family):
    folder = fresh / family
    inside = start_daemon(folder / "with-draft.gguf")
    apart = start_daemon(folder / "model.gguf", "--draft-model", folder / "mtp-fused.gguf")
    for daemon in (inside, apart):
        assert daemon.status()["draft_layer"]
        assert_agrees(daemon, folder)


def test_gpt_oss_runs_in_mxfp4(start_daemon, fresh):
    """The weights are exact, but activations become int8."""
    assert_agrees(
        start_daemon(fresh / "gpt-oss/mxfp4.gguf"), fresh / "gpt-oss", limits=(LARGEST_LIMIT, RMS_LIMIT)
    )


@pytest.mark.parametrize(
    ("family", "outtype"), [("qwen4exp", "bf16"), ("qwen35moe", "f32"), ("qwen35", "q8_0")]
)
def test_a_tower_with_the_real_heads_agrees(start_daemon, folder, family, outtype):
    options = ["--wide", "--outtype", outtype, "--only", family]
    transformers_python(HERE / "reference_images.py", LLAMA_SOURCE, folder, *options)
    assert_agrees_on_images(start_daemon, folder, family, folder / "mmproj.gguf")
