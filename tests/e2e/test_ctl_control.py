"""What `stratactl residency`, `calibrate` and `doctor` print."""

import json
import random
import re

import pytest
from ctl_harness import Terminal, refusal, stratactl
from harness import STRATACTL
from mock_daemon import card

pytest_plugins = ["mock_daemon"]


def residency(layers=48, experts=512):
    """A cache that holds most of each layer's hottest experts, and more of the outer layers'."""
    dice = random.Random(1)

    def layer(number):
        uses = [round(dice.lognormvariate(0, 1.5), 2) for _ in range(experts)]
        ranked = sorted(range(experts), key=lambda expert: -uses[expert] * dice.lognormvariate(0, 1))
        held = set(ranked[: experts // 8 + abs(number - layers // 2) * experts // 100])
        counts = {"hits": 90_000, "pcie_misses": 6000, "cpu_misses": 24_000, "swaps": 100 + number}
        resident = [expert in held for expert in range(experts)]
        on_disk = [expert in ranked[-experts // 8 :] for expert in range(experts)]
        tiers = {"resident": resident, "on_disk": on_disk}
        return counts | tiers | {"expert_bytes": 2 << 20, "recent_uses": uses}

    rows = [layer(number) for number in range(layers)]
    totals = {name: sum(row[name] for row in rows) for name in ("hits", "pcie_misses", "cpu_misses", "swaps")}
    return totals | {
        "device": "cuda:0",
        "cards": [card(0)],
        "disk_reads": 77,
        "swap_bytes": totals["swaps"] << 21,
        "layers": rows,
    }


@pytest.fixture
def cache(mock):
    mock.reports["/control/residency"] = residency()
    return mock


def test_a_piped_map_is_plain_and_has_a_line_for_each_layer(cache):
    text = stratactl("residency", "--socket", cache.socket).stdout
    assert "\x1b" not in text
    assert "4320000 hits (75%), 288000 PCIe misses, 1152000 CPU misses" in text
    assert "3072 experts; steps waited for 77" in text
    rows = re.findall(r"^ +(\d+)  [░▒▓█]+[.+#-]+_+ +\d+% +75% +6000 +24k +(\d+)$", text, re.M)
    assert rows == [(str(number), str(100 + number)) for number in range(48)]


@pytest.mark.parametrize("command", ["status", "residency"])
def test_several_cards_get_a_line_each(cache, command):
    assert "cuda:0    layers" not in stratactl(command, "--socket", cache.socket).stdout
    cache.status["backend"]["cards"] = cache.reports["/control/residency"]["cards"] = [card(0), card(1)]
    text = stratactl(command, "--socket", cache.socket).stdout
    for line in ("cuda:0    layers 0 to 23", "cuda:1    layers 24 to 47"):
        assert f"{line}, with 25 of 100 experts in VRAM; 70.0% hits" in text


@pytest.mark.parametrize("env", [{}, {"NO_COLOR": "1"}])
def test_the_map_fits_a_terminal(cache, env):
    with Terminal(STRATACTL, "residency", "--socket", cache.socket, env=env) as terminal:
        text = terminal.read_through("sorted by use")
    assert ("\x1b" in text) == (not env)
    lines = re.sub(r"\x1b\[\d+m", "", text).splitlines()
    assert len(lines) < 24
    assert max(map(len, lines)) < 80
    assert lines[-2].split()[0].endswith("-47")


def test_one_layer_shows_each_expert_in_its_place(cache):
    layer = cache.reports["/control/residency"]["layers"][5]
    text = stratactl("residency", "--layer", 5, "--socket", cache.socket).stdout
    cells = "".join(re.findall(r"^ +\d+  (.*)$", text, re.M)).replace(" ", "")
    assert [cell in "░▒▓█" for cell in cells] == layer["resident"]
    assert [cell == "_" for cell in cells] == layer["on_disk"]
    assert (
        json.loads(stratactl("residency", "--layer", 5, "--json", "--socket", cache.socket).stdout) == layer
    )
    assert "layers 0 to 47" in refusal("residency", "--layer", 48, "--socket", cache.socket)


def test_watching_shows_the_latest_hit_rate(cache):
    with Terminal(STRATACTL, "residency", "--watch", "--socket", cache.socket) as terminal:
        terminal.read_through("sorted by use")
        cache.reports["/control/residency"]["hits"] += 10
        terminal.read_through("hits now  100.0%")
        terminal.type("\x03")
        assert terminal.exit_status() == 0


def test_a_calibration_that_cannot_be_stored_is_still_shown(mock):
    line = {"setting": "pcie-frac", "from": "auto", "to": "0.5", "timed": "decode", "rounds": 3, "reason": ""}
    line |= {"from_rate": 100, "to_rate": 105, "gain": 0.05, "noise": 0.012, "verdict": "kept"}
    result = {"seconds": 9, "tokens_compared": 70, "comparisons": [line], "values": {"pcie-frac": "0.5"}}
    mock.reply = lambda _: [{"result": result}, {"error": {"message": "the disk is full"}}, "[DONE]"]
    printed = stratactl("calibrate", "--seconds", 9, "--socket", mock.socket, status=1)
    assert mock.requests == [{"seconds": 9}]
    assert re.search(r"pcie-frac +auto > 0.5 +100.0 > 105.0 +\+5.0% +1.2% +kept", printed.stdout)
    assert "the disk is full" in printed.stderr


def test_doctor_needs_no_daemon_and_times_callbacks_if_there_is_a_gpu(folder):
    checks = json.loads(stratactl("doctor", "--json", "--socket", folder / "absent.sock").stdout)["checks"]
    subjects = ["driver", "link", "memory", "huge pages", "CPU mask", "CPU quota", "daemon"]
    assert [check["subject"] for check in checks] == subjects
    assert all(check["ok"] != bool(check["remedy"]) for check in checks)
    if not checks[0]["ok"]:
        assert "cannot time host callbacks" in refusal("doctor", "--callbacks")
        return
    runs = json.loads(stratactl("doctor", "--callbacks", "--json").stdout)
    before, after = runs["warmed_before_pinning"], runs["warmed_after_pinning"]
    assert before["decode_cpu"] not in before["callback_cpus"]
    assert after["callback_cpus"] == [after["decode_cpu"]]


def test_doctor_checks_a_running_daemon(daemon):
    assert re.search(r"^ok +daemon +ready", stratactl("doctor", "--socket", daemon.socket).stdout, re.M)
