"""`stratactl pull` reads the headers first: what it refuses, what it estimates and what it recommends."""

import json
import struct

import pytest
from gguf_edit import ARRAY, Gguf

pytest_plugins = ["mock_hub", "mock_daemon"]

MIB, GIB = 1 << 20, 1 << 30
FILE = "tiny-Q8_0.gguf"
# GGUF's id of a type, and its bytes for 32 values.
TYPES = {"Q2_K": (10, 10.5), "Q4_0": (2, 18), "Q8_0": (8, 34), "F16": (1, 64)}
EXPERT_WIDTH = 1 << 16
OTHER_RAM = 832 * MIB  # The daemon's own, and the GPU driver's.


@pytest.fixture
def pull(checked_pull):
    return checked_pull


def edited(model, folder, keys):
    return Gguf(model).set(keys).write(folder / "edited.gguf").read_bytes()


def only_headers(hub):
    return all(seen.range and not seen.range.endswith("-") for seen in hub.downloads())


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"general.architecture": "mamba"}, "mamba"),
        ({"tokenizer.ggml.pre": "tekken"}, "tekken"),
        ({"qwen4exp.rope.scaling.type": "linear"}, "rope.scaling.type"),
    ],
)
def test_what_cannot_run_is_refused_before_its_download(hub, pull, seeded_model, folder, keys, reason):
    hub.files[FILE] = edited(seeded_model, folder, keys)
    (folder / "tmp").mkdir()
    message = pull.refused(TMPDIR=folder / "tmp")
    assert f"{hub.name}:Q8_0 cannot run" in message
    assert reason in message
    assert str(folder) not in message
    assert only_headers(hub)
    assert not pull.folder.exists()
    assert not any((folder / "tmp").iterdir())
    pull("", "--no-check")
    assert pull.stored() == hub.files


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_long_header_is_read_in_pieces(hub, pull, seeded_model, folder, honours_ranges):
    model = Gguf(seeded_model)
    model.keys["general.padding"] = struct.pack("<IIQ", ARRAY, 0, 5 * MIB) + bytes(5 * MIB)
    hub.files[FILE] = model.write(folder / "long.gguf").read_bytes()
    hub.honours_ranges, hub.cuts = honours_ranges, [None, 300_000]
    assert f"{hub.name}:Q8_0" in pull("", "--dry-run").stdout
    assert len(hub.downloads()) == 4
    assert only_headers(hub)
    assert not pull.folder.exists()


def test_every_shards_header_is_checked(hub, pull, models):
    shards = sorted(models.seeded("--shards", 3).parent.iterdir())
    hub.files = {f"Q8_0/{shard.name}": shard.read_bytes() for shard in shards}
    *_, last = hub.files
    whole, hub.files[last] = hub.files[last], hub.files[last][:-100]
    assert f"{shards[-1].name} is truncated" in pull.refused()
    hub.files[last] = whole
    assert "IN RAM" in pull().stderr
    assert pull.stored() == hub.files


@pytest.fixture
def expert_bytes(hub, models, folder):
    """Stocks the hub with the headers of one large model in several quantisations, and no weights."""
    sizes = {}
    for name, (kind, bytes_of_32) in TYPES.items():
        model = Gguf(models.seeded(architecture="qwen3moe"))
        model.set({"qwen3moe.expert_feed_forward_length": EXPERT_WIDTH})
        end = len(model.data) + -len(model.data) % 32
        start = end
        for tensor_name, tensor in model.tensors.items():
            if "_exps" not in tensor_name:
                continue
            tensor.shape[0 if "down" in tensor_name else 1] = EXPERT_WIDTH
            values = tensor.shape[0] * tensor.shape[1] * tensor.shape[2]
            tensor.type, tensor.offset = kind, end
            end += int(values // 32 * bytes_of_32)
        model.data = bytearray()
        header = model.write(folder / "header.gguf").read_bytes()
        hub.files[f"tiny-{name}.gguf"] = header + bytes(256 << 10)
        hub.listed[f"tiny-{name}.gguf"] = {"size": len(header) + end}
        sizes[name] = end - start
    return sizes


def survey(pull, mock, vram, ram):
    mock.status["backend"] |= {"vram_budget_bytes": vram, "ram_budget_bytes": ram}
    models = json.loads(pull("", "--dry-run", "--json", STRATA_SOCKET=mock.socket).stdout)["models"]
    return {model["name"].partition(":")[2]: model for model in models}


def recommended(models):
    return [name for name, model in models.items() if model["recommended"]]


def test_the_recommendation_follows_the_machine(pull, mock, expert_bytes):
    q4, q8 = expert_bytes["Q4_0"], expert_bytes["Q8_0"]
    assert recommended(survey(pull, mock, 1000 * GIB, 1000 * GIB)) == ["Q8_0"]
    assert recommended(survey(pull, mock, GIB + q4 // 2, 1000 * GIB)) == ["Q4_0"]
    assert recommended(survey(pull, mock, 0, 1000 * GIB)) == ["Q4_0"]
    assert recommended(survey(pull, mock, GIB + q4 // 8, OTHER_RAM + q4 * 3 // 4)) == ["Q2_K"]
    assert recommended(survey(pull, mock, GIB + q8 // 100, OTHER_RAM + 64 * MIB)) == ["Q2_K"]
    too_small = survey(pull, mock, GIB // 2, GIB)
    assert recommended(too_small) == []
    assert all(model["too_large"] for model in too_small.values())


def test_experts_spill_from_vram_to_ram_to_the_disk(pull, mock, expert_bytes):
    in_vram, in_ram = expert_bytes["Q4_0"] // 2, expert_bytes["Q8_0"] // 2
    models = survey(pull, mock, GIB + in_vram, (OTHER_RAM + in_ram) * 20 // 19)
    assert list(models) == list(TYPES)
    tiers = {
        name: [model[f"{tier}_bytes"] for tier in ("vram", "ram", "disk")] for name, model in models.items()
    }
    assert tiers["Q2_K"] == pytest.approx([in_vram, expert_bytes["Q2_K"], 0], abs=4 * MIB)
    on_disk = expert_bytes["F16"] - in_vram * 31 // 32 - in_ram
    assert tiers["F16"] == pytest.approx([in_vram, in_ram, on_disk], abs=4 * MIB)


def test_a_choice_is_asked_for_with_the_estimates(hub, pull, expert_bytes):
    hub.files["tiny-Q5_0.gguf"] = b"<html>"
    message = pull.refused(STRATA_RAM_BUDGET="300MiB")
    assert f"{hub.name}:Q2_K  recommended" in message
    assert f"{hub.name}:Q5_0  cannot run: tiny-Q5_0.gguf is not a GGUF file" in message
    assert "estimates for no GPU and 300.0 MiB of RAM" in message
    assert only_headers(hub)
    assert len(hub.downloads()) == len(expert_bytes) + 1
