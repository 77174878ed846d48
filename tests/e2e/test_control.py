"""Live settings, state files, calibration and metrics, on the real daemon."""

import json
import os
import re
import subprocess
import sys
from functools import partial

import pytest
from ctl_harness import Terminal, refusal, stratactl
from harness import STRATACTL, wait_for

PATH = "/v1/completions"
CONTEXT = 100_000
ENDLESS = {"prompt": "hi", "max_tokens": CONTEXT, "ignore_eos": True}
PROBE = {"prompt": list(range(1, 90)), "max_tokens": 20, "seed": 1, "logprobs": 1, "ignore_eos": True}


def ctl(daemon, *arguments, **options):
    return stratactl("--socket", daemon.socket, *arguments, **options).stdout


def shown(daemon, name):
    setting = json.loads(ctl(daemon, "get", name, "--json"))
    return setting["value"], setting["origin"]


def running(daemon, field):
    return (daemon.status()["running"] or {}).get(field, 0)


@pytest.fixture(scope="module")
def long_model(models):
    return models.seeded("--context", CONTEXT)


@pytest.fixture(scope="module")
def shared(start_shared_daemon, long_model):
    return start_shared_daemon(long_model, "--context", CONTEXT, "--prefill-chunk", 64, "--expert-cache", 8)


@pytest.fixture
def live(shared):
    yield shared
    ctl(shared, "reset")
    ctl(shared, "reset", "--calibration")


def test_get_set_and_reset_show_values_and_origins(live):
    assert ctl(live, "get", "prefill-chunk") == "64\n"
    assert re.search(r"^socket +flag +restart +/", ctl(live, "get"), re.M)
    assert "pool-workers = 0 (run time)" in ctl(live, "set", "pool_workers=0", "prefill-chunk=32")
    backend = live.status()["backend"]
    assert (backend["pool_workers"], backend["prefill_chunk"]) == (0, 32)
    assert ctl(live, "reset", "prefill-chunk").startswith("prefill-chunk = 64 (flag)")
    assert shown(live, "pool-workers") == ("0", "run time")
    assert ctl(live, "reset") == "pool-workers = auto (default)\n"


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ("pcie-frc=1", "nearest is pcie-frac"),
        ("pcie-frac=2", "from 0 to 1"),
        ("device=cpu", "needs a restart"),
        ("pcie-frac", "NAME=VALUE"),
    ],
)
def test_one_bad_assignment_changes_nothing(live, bad, reason):
    assert reason in refusal("--socket", live.socket, "set", "adapt-swaps=7", bad)
    assert shown(live, "adapt-swaps")[1] == "default"


@pytest.mark.parametrize(
    ("route", "body"),
    [("set", b"{"), ("set", {}), ("set", {"pcie-frac": None}), ("reset", {}), ("calibrate", {"seconds": 0})],
)
def test_a_malformed_change_is_refused(live, route, body):
    assert live.request("POST", f"/control/{route}", body).error(400)["message"]


def test_a_value_that_does_not_fit_is_clamped_with_a_note(live):
    assert "not 999" in stratactl("--socket", live.socket, "set", "pool-workers=999").stderr
    backend = live.status()["backend"]
    assert backend["pool_workers"] == backend["most_pool_workers"]
    assert "budget leaves no more" in stratactl("--socket", live.socket, "set", "prompt-cache=900TiB").stderr
    assert live.status()["prompt_cache"]["limit_bytes"] < 900 << 40


def test_a_reply_is_unchanged_by_settings_changed_during_it(live):
    changes = [
        {"pool-workers": 0, "expert-cache": 0, "prefill-chunk": 7, "pf-fused": False, "adapt-overlap": "on"},
        {"pool-workers": "auto", "expert-cache": 12, "pcie-frac": 0.5, "prompt-cache": "1MiB"},
        {"expert-cache-per-layer": "on", "adapt-every": 3, "adapt-decay": 0.5, "adapt-overlap": "off"},
    ]
    body = PROBE | {"prompt": [n % 250 for n in range(600)]}
    ctl(live, "set", "prompt-cache=off")
    with live.begin("POST", PATH, body | {"max_tokens": CONTEXT, "stream": True}) as connection:
        lines = connection.getresponse()
        for phase in ("prompt_tokens", "generated_tokens"):
            wait_for(partial(running, live, phase), "the request to get on")
            for change in changes * 3:
                live.post("/control/set", change)
        count = running(live, "generated_tokens") + 10
        scores = []
        while len(scores) < count:
            if (line := lines.readline()).startswith(b"data: "):
                scores += json.loads(line[6:])["choices"][0]["logprobs"]["token_logprobs"]
    ctl(live, "reset")
    ctl(live, "set", "prompt-cache=off")
    undisturbed = live.post(PATH, body | {"max_tokens": len(scores)})["choices"][0]
    assert scores == undisturbed["logprobs"]["token_logprobs"]


@pytest.mark.parametrize(
    "prompt, chunk", [("hi", 16), ([7] * (CONTEXT - 1), 64)], ids=["generating", "reading"]
)
def test_a_running_request_holds_up_no_control_and_a_prompt_keeps_its_chunk(live, prompt, chunk):
    with live.begin("POST", PATH, ENDLESS | {"prompt": prompt}):
        wait_for(lambda: running(live, "prompt_tokens_read"), "the request to start")
        assert "next request" in ctl(live, "set", "prefill-chunk=16", "pool-workers=0")
        assert "hits" in ctl(live, "residency")
        status = live.status()
        assert status["running"]
        assert (status["backend"]["pool_workers"], status["backend"]["prefill_chunk"]) == (0, chunk)
    wait_for(lambda: live.status()["backend"]["prefill_chunk"] == 16, "the chunk to change")


def test_a_cancelled_prompt_keeps_its_progress_until_the_cache_is_turned_off(live):
    prompt = [9] * (CONTEXT - 1)
    with live.begin("POST", PATH, ENDLESS | {"prompt": prompt}):
        read = wait_for(lambda: running(live, "prompt_tokens_read"), "a chunk to be read")
    with live.begin("POST", PATH, ENDLESS | {"prompt": prompt}):
        assert wait_for(lambda: running(live, "cached_tokens"), "the request to resume") >= read
    wait_for(lambda: not live.status()["running"], "the request to end")
    ctl(live, "set", "prompt-cache=off")
    assert live.status()["prompt_cache"]["bytes"] == 0


def test_run_time_values_survive_a_crash(start_daemon, seeded_model, folder):
    flags = ["--context", 64, "--state-dir", folder, "--pcie-frac", 0.2]
    first = start_daemon(seeded_model, *flags)
    ctl(first, "set", "pcie-frac=0.7", "pool-workers=999", "prefill-chunk=65536", "expert-cache=1TiB")
    first.kill()

    second = start_daemon(seeded_model, *flags)
    assert shown(second, "pcie-frac") == ("0.7", "run time")
    assert "pcie-frac is 0.7, as set at run time, and not 0.2 (--pcie-frac)" in second.log()
    assert re.search(r"warning: .*not 999", second.log())
    assert "swap overlap is" in second.log()
    assert second.complete("hi", max_tokens=1)


def test_an_unusable_state_folder_refuses_changes_and_still_serves(start_daemon, seeded_model, folder):
    (folder / "file").touch()
    daemon = start_daemon(seeded_model, "--context", 64, "--state-dir", folder / "file/state")
    message = refusal("--socket", daemon.socket, "set", "adapt-swaps=7")
    assert "nothing was changed" in message
    assert str(folder / "file/state") in message
    assert shown(daemon, "adapt-swaps")[1] == "default"
    assert daemon.complete("hi", max_tokens=1)


def test_the_use_profile_is_saved_where_there_is_an_expert_cache(start_daemon, seeded_model, folder):
    daemon = start_daemon(seeded_model, "--context", 512, "--state-dir", folder)
    daemon.post(PATH, PROBE)
    backend = daemon.status()["backend"]
    assert daemon.stop() == 0
    lengths = [len(json.loads(path.read_text())["uses"]) for path in folder.glob("profiles/*")]
    assert lengths == ([] if backend["device"] == "cpu" else [backend["experts"]])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_may_look_but_not_change(live):
    live.socket.chmod(0o666)
    client = (
        "import os, socket, sys; os.chdir(sys.argv[1]); os.chmod('.', 0o711); os.seteuid(65534);"
        "s = socket.socket(socket.AF_UNIX); s.connect('strata.sock');"
        "s.sendall(sys.argv[2].encode() + b' HTTP/1.1\\r\\nHost: x\\r\\nContent-Length: 0\\r\\n\\r\\n');"
        "print(s.recv(12).split()[1].decode())"
    )

    def status(request):
        return int(subprocess.check_output([sys.executable, "-c", client, live.folder, request]))

    assert status("GET /control/settings") == 200
    for route in ("set", "reset", "calibrate", "forget-calibration"):
        assert status(f"POST /control/{route}") == 403


def test_metrics_agree_with_status(live):
    live.post(PATH, PROBE)
    reply = live.request("GET", "/metrics")
    assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    text = reply.body.decode()
    lines = [line for line in text.splitlines() if not line.startswith("#")]
    samples = {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}
    assert len(samples) == len(lines)
    assert all(f"# TYPE {name.partition('{')[0]} " in text for name in samples)
    status = live.status()
    assert samples["strata_generated_tokens_total"] == status["totals"]["generated_tokens"]
    assert samples['strata_requests_total{outcome="completed"}'] == status["totals"]["completed"]
    assert samples["strata_steps_total"] == status["backend"]["step_times"]["steps"] > 0


def test_calibration_stores_its_result_and_leaves_no_other_trace(live):
    live.post(PATH, PROBE)
    expected = live.post(PATH, PROBE)
    before = live.status()
    result = stratactl("--socket", live.socket, "calibrate", "--seconds", 3, "--json")
    values = json.loads(result.stdout)["values"]
    with open(re.search("Stored in (.*)", result.stderr)[1]) as file:
        assert json.load(file)["settings"] == values
    settings = live.get("/control/settings")["settings"]
    assert {name: s["value"] for name, s in settings.items() if s["origin"] == "calibration"} == values
    after = live.status()
    assert after["totals"] == before["totals"]
    assert after["prompt_cache"]["tokens"] == before["prompt_cache"]["tokens"]
    again = live.post(PATH, PROBE)
    assert (again["choices"], again["usage"]) == (expected["choices"], expected["usage"])


def test_a_stored_calibration_is_for_one_model(start_daemon, models, seeded_model, folder):
    flags = ["--context", 8, "--state-dir", folder]
    ctl(start_daemon(seeded_model, *flags), "reset", "--calibration")
    (file,) = folder.glob("calibration/*")
    file.write_text(json.dumps({"version": 1, "settings": {"adapt-swaps": "7"}}))
    assert shown(start_daemon(seeded_model, *flags), "adapt-swaps") == ("7", "calibration")
    assert shown(start_daemon(models.seeded(architecture="qwen3moe"), *flags), "adapt-swaps")[1] == "default"


def test_a_request_comes_before_calibration_and_ctrl_c_restores_the_old_values(live):
    if live.status()["backend"]["most_pool_workers"] == 0:
        pytest.skip("one CPU leaves nothing to calibrate")
    workers = live.status()["backend"]["pool_workers"]
    with Terminal(STRATACTL, "--socket", live.socket, "calibrate") as terminal:
        terminal.read_through("warming up")
        with live.begin("POST", PATH, ENDLESS):
            wait_for(lambda: running(live, "generated_tokens"), "the request to run")
            if live.status()["calibrating"] is None:
                pytest.skip("calibration ended before the request came")
            terminal.type("\x03")
            terminal.read_through("old values")
            assert terminal.exit_status() == 130
    wait_for(lambda: "old values are back" in live.log(), "calibration to stop")
    assert live.status()["backend"]["pool_workers"] == workers
