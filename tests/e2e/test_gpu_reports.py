"""What the page and `pull` say about a GPU agrees with the daemon on it. `make gpu-test` runs these."""

import json
import os
import re
import subprocess
import sys

import pytest
from conftest import short_folder
from harness import ROOT, Reply, wait_for

pytest_plugins = ["mock_hub"]
pytestmark = pytest.mark.skipif(os.environ.get("STRATA_DEVICE") != "cuda", reason="needs a GPU")

MIB = 1 << 20
# `pull` allows 1 GiB for CUDA's context, the step buffers and a conversation. They take between half and
# one and a half of that, by the driver and the model.
VRAM_SLACK = 512 * MIB
# The daemon holds whole slots, of which a few in each layer are spare.
RAM_SLACK = 64 * MIB


def heat_map(daemon):
    """As a browser of the daemon's own user asks for it."""
    with daemon.begin("GET", "/page/residency", tcp=True) as connection:
        return Reply.read(connection.getresponse()).ok()["layers"]


def metric(daemon, name):
    text = daemon.request("GET", "/metrics").body.decode()
    return sum(map(float, re.findall(rf"^strata_{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)))


def total(layers, field):
    return sum(sum(layer[field]) for layer in layers)


def test_the_heat_map_agrees_with_the_pages_other_figures(start_daemon, seeded_model):
    daemon = start_daemon(seeded_model, "--listen", "127.0.0.1:0", "--expert-cache", 9, "--adapt-every", 0)
    before = heat_map(daemon)
    daemon.complete("Some experts get warm.", max_tokens=40, ignore_eos=True)
    layers = heat_map(daemon)

    assert layers == daemon.get("/control/residency")["layers"]
    for field in ("resident", "on_disk", "recent_uses"):
        assert sum(len(layer[field]) for layer in layers) == metric(daemon, "experts")
    assert 0 < total(layers, "resident") == metric(daemon, "resident_experts") < metric(daemon, "experts")
    assert total(layers, "on_disk") == metric(daemon, "disk_experts") == 0
    assert total(layers, "recent_uses") > total(before, "recent_uses")
    uses = sum(layer[source] for layer in layers for source in ("hits", "pcie_misses", "cpu_misses"))
    assert uses > 0
    wait_for(lambda: metric(daemon, "expert_uses_total") == uses, "the metrics to catch up")


@pytest.fixture(scope="module")
def large_model():
    """Eight layers of the 35B: 4 GB of experts, beside which a wrong estimate shows."""
    with short_folder() as folder:
        maker = ROOT / "tests/bench/stand_in/make_model.py"
        subprocess.run([sys.executable, maker, "35b", folder / "large-Q4_K_M", "--layers", "8"], check=True)
        yield folder / "large-Q4_K_M.gguf"


@pytest.fixture
def estimate(hub, checked_pull, large_model):
    with large_model.open("rb") as file:
        hub.files[large_model.name] = file.read(32 * MIB)
    hub.listed[large_model.name] = {"size": large_model.stat().st_size}
    visible = {name: value for name, value in os.environ.items() if name.startswith(("CUDA_", "LD_", "PATH"))}

    def dry_run(**variables):
        result = checked_pull("", "--dry-run", "--json", STRATA_DEVICE="cuda", **visible, **variables)
        return json.loads(result.stdout)

    return dry_run


@pytest.mark.parametrize(
    ("vram", "ram", "lowest_tier"),
    [("8GiB", "8GiB", "vram"), ("3GiB", "8GiB", "ram"), ("3GiB", "3GiB", "disk")],
)
def test_pull_foresees_the_daemons_plan(estimate, start_daemon, large_model, vram, ram, lowest_tier):
    foreseen = estimate(STRATA_VRAM_BUDGET=vram, STRATA_RAM_BUDGET=ram)
    daemon = start_daemon(large_model, "--listen", "127.0.0.1:0", "--vram-budget", vram, "--ram-budget", ram)
    assert estimate(STRATA_SOCKET=daemon.socket) == foreseen

    backend, layers = daemon.status()["backend"], heat_map(daemon)
    for budget in ("vram_budget_bytes", "ram_budget_bytes"):
        assert foreseen[budget] == backend[budget]
    planned = {part["name"]: part["bytes"] for part in backend["vram"] + backend["ram"]}
    in_vram, on_disk = (
        sum(sum(layer[field]) * layer["expert_bytes"] for layer in layers)
        for field in ("resident", "on_disk")
    )
    (model,) = foreseen["models"]
    assert model["vram_bytes"] == pytest.approx(planned["dense weights"] + in_vram, abs=VRAM_SLACK)
    assert model["ram_bytes"] == pytest.approx(planned["embedding"] + planned["experts"], abs=RAM_SLACK)
    assert model["disk_bytes"] == pytest.approx(on_disk, abs=VRAM_SLACK + RAM_SLACK)
    assert (backend["resident_experts"] == backend["experts"]) == (lowest_tier == "vram")
    assert (model["disk_bytes"] > 0) == (on_disk > 0) == (lowest_tier == "disk")
