"""What the daemon does for a service manager: activation, notification, reloading, draining and idling."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from ctl_harness import refusal, stratactl
from harness import ENDLESS, STRATACTL, Reply, connect, private_environment, wait_for

PATH = "/v1/completions"
SHORT = {"prompt": "hi", "max_tokens": 8, "seed": 1, "ignore_eos": True, "return_token_ids": True}


def activation(folder, env=None):
    """start_daemon's options for a daemon that systemd-socket-activate starts at the first connection."""
    passed = [f"--setenv={name}" for name in private_environment(folder) | (env or {})]
    return {"socket_path": folder / "s", "launcher": ["systemd-socket-activate", "-l", folder / "s", *passed]}


def answer(connection):
    with connection:
        return Reply.read(connection.getresponse())


def test_an_activated_daemon_lets_requests_wait_for_the_model(start_loading, folder, systemd):
    options = activation(folder, systemd.env)
    options["launcher"] = ["env", "SYSTEMD_LOG_LEVEL=err", *options["launcher"]]
    daemon, go_on = start_loading(**options)
    waiting = daemon.begin("POST", PATH, SHORT)
    assert (daemon.health(), daemon.status()["state"]) == (503, "loading")
    assert all(notice.startswith("STATUS=loading") for notice in systemd.until("EXTEND_TIMEOUT_USEC="))
    go_on()
    assert answer(waiting).ok()["usage"]["completion_tokens"] == 8
    assert daemon.stop() == 0
    assert daemon.socket.exists()
    assert not list(folder.glob("*.lock"))


def test_an_activated_daemon_reports_the_port_that_it_has_bound(start_daemon, seeded_model, folder):
    daemon = start_daemon(seeded_model, "--listen", "127.0.0.1:0", **activation(folder))
    assert daemon.status()["url"] == f"http://127.0.0.1:{daemon.port()}"


@pytest.mark.parametrize(
    ("flag", "cause"), [("--draft-model", "cannot open lots"), ("--context", "context must be")]
)
def test_an_activated_daemon_that_cannot_start_tells_its_client(
    start_daemon, seeded_model, folder, flag, cause
):
    daemon = start_daemon(seeded_model, flag, "lots", wait=False, **activation(folder))
    wait_for(lambda: "Listening" in daemon.log(), "the socket")
    assert cause in daemon.request("GET", "/v1/models").error(503)["message"]
    assert cause in daemon.failure()


def test_priorities_are_for_the_journal_only(start_daemon, seeded_model, folder):
    def log_of_start(stream_of):
        with (folder / "journal").open("w+") as journal:
            stream = "{0.st_dev}:{0.st_ino}".format(stream_of.stat())
            env = {"JOURNAL_STREAM": stream, "STRATA_COLOUR": "red"}
            daemon = start_daemon(seeded_model, stderr=journal, env=env)
            start_daemon(
                seeded_model, socket_path=daemon.socket, stderr=journal, env=env, wait=False
            ).wait_for_exit()
            daemon.stop()
        return (folder / "journal").read_text().splitlines()

    lines = log_of_start(folder / "journal")
    assert {line[:3] for line in lines} == {"<3>", "<4>", "<6>"}
    assert any(line.startswith("<3>error: cannot listen") for line in lines)
    assert not any(line.startswith("<") for line in log_of_start(folder))


def test_the_watchdog_is_fed_through_a_chunk_that_outlasts_it(start_roomy, systemd):
    daemon = start_roomy(
        "--prefill-chunk", 65536, "--device", "cpu", env=systemd.env | {"WATCHDOG_USEC": "1000000"}
    )
    systemd.until("WATCHDOG=1")
    with daemon.begin("POST", PATH, {"prompt": [7] * 65536, "cache_prompt": False}):
        wait_for(lambda: daemon.status()["running"], "the request to start")
        for _ in range(6):
            systemd.until("WATCHDOG=1")
        assert daemon.status()["totals"]["failed"] == 0
        daemon.kill()


@pytest.fixture
def configured(start_daemon, seeded_model, folder, systemd):
    config = folder / "strata.toml"
    config.write_text("context = 64\nadapt-swaps = 1\npcie-frac = 0.1\nspec = 1\n")
    daemon = start_daemon(seeded_model, "--config", config, "--adapt-every", 5, env=systemd.env)
    systemd.until("READY=1")
    return daemon, config


def test_a_reload_applies_the_live_settings_and_names_the_others(configured):
    daemon, config = configured
    daemon.post("/control/set", {"spec": "2"})
    config.write_text("context = 128\nadapt-swaps = 2\nspec = 0\nadapt-every = 9\nprefill-chunk = 16\n")
    assert json.loads(stratactl("--socket", daemon.socket, "reload", "--json").stdout) == {
        "applied": ["adapt-swaps", "pcie-frac", "prefill-chunk"],
        "overridden": ["spec"],
        "need_restart": ["context"],
    }
    assert [
        daemon.setting(name) for name in ("context", "adapt-swaps", "pcie-frac", "spec", "adapt-every")
    ] == [
        ("64", "file"),
        ("2", "file"),
        ("auto", "default"),
        ("2", "run time"),
        ("5", "flag"),
    ]
    assert daemon.status()["backend"]["prefill_chunk"] == 16
    assert stratactl("--socket", daemon.socket, "reload").stdout == "context: the new value needs a restart\n"
    daemon.post("/control/reset", {"all": True})
    assert daemon.setting("spec") == ("0", "file")


@pytest.mark.parametrize("line", ["spec = 99", "spek = 1", "vram-budget = 16 GB"])
def test_a_bad_file_leaves_the_old_settings_and_is_named_by_its_line(configured, line):
    daemon, config = configured
    config.write_text(f"adapt-swaps = 2\n{line}\n")
    assert f"nothing was changed: {config}, line 2" in refusal("--socket", daemon.socket, "reload")
    assert daemon.setting("adapt-swaps") == ("1", "file")


def test_sighup_reloads_and_ends_with_ready_either_way(configured, systemd):
    daemon, config = configured
    for text in ("adapt-swaps = 2", "adapt-swaps = 3\n["):
        config.write_text(text)
        daemon.process.send_signal(signal.SIGHUP)
        assert systemd.until("READY=1")[-1].startswith("RELOADING=1\nMONOTONIC_USEC=")
        assert daemon.setting("adapt-swaps") == ("2", "file")
    assert "it takes a restart to change context" in daemon.log()
    assert f"{config}, line 2" in daemon.log()


def test_a_stop_serves_what_it_has_taken_on_and_refuses_the_rest(start_roomy, systemd):
    daemon = start_roomy("--drain", "1h", "--batch", 1, env=systemd.env)
    expected = daemon.post(PATH, SHORT)["choices"]
    with daemon.begin_running(ENDLESS):
        waiting = daemon.begin("POST", PATH, SHORT)
        wait_for(lambda: daemon.status()["queue"]["waiting"], "the request to queue")
        daemon.process.terminate()
        systemd.until("STOPPING=1")
        assert "stopping" in daemon.request("POST", PATH, SHORT).error(503)["message"]
        assert daemon.health() == 503
        assert daemon.status()["running"]
    assert answer(waiting).ok()["choices"] == expected
    assert daemon.wait_for_exit() == 0


def wait_until_unloaded(daemon):
    """All the while it is polled, as by a monitor."""
    wait_for(lambda: daemon.health() == 200 and daemon.status()["state"] == "unloaded", "the model to unload")


def test_an_idle_model_is_unloaded_and_the_next_request_gets_the_same_reply(
    start_daemon, seeded_model, systemd
):
    daemon = start_daemon(seeded_model, "--context", 512, env=systemd.env)
    expected = daemon.post(PATH, SHORT)["choices"]
    threads = daemon.get("/control/threads")["threads"]
    daemon.post("/control/set", {"idle-unload": "100ms"})
    wait_until_unloaded(daemon)
    assert not {"worker", "decode"} & {thread["role"] for thread in daemon.get("/control/threads")["threads"]}

    daemon.post("/control/set", {"idle-unload": "off", "prefill-chunk": "16"})
    daemon.post("/control/reload", {})
    assert daemon.tokenize("hi") == list(b"hi")
    assert daemon.get("/v1/models")["data"]
    assert "unloaded" in daemon.request("GET", "/control/residency").error(503)["message"]
    assert "strata_loaded 0" in daemon.request("GET", "/metrics").body.decode()
    assert "free until the next request" in stratactl("--socket", daemon.socket, "status").stdout
    status = daemon.status()
    assert (status["state"], status["backend"]["ram"], status["prompt_cache"]["bytes"]) == ("unloaded", [], 0)
    systemd.until(f"STATUS={status['model']['name']} is unloaded")

    assert daemon.post(PATH, SHORT)["choices"] == expected
    systemd.until("STATUS=serving")
    status = daemon.status()
    assert (status["state"], status["backend"]["prefill_chunk"], status["totals"]["completed"]) == (
        "ready",
        16,
        2,
    )

    def places(threads):
        return sorted((thread["role"], thread["cpus"]) for thread in threads)

    assert places(daemon.get("/control/threads")["threads"]) == places(threads)


def test_no_request_is_lost_to_an_unloading_and_no_descriptor_to_a_loading(start_daemon, seeded_model):
    daemon = start_daemon(seeded_model, "--context", 64, "--idle-unload", "1ms")

    def descriptors():
        wait_until_unloaded(daemon)
        paths = Path(f"/proc/{daemon.process.pid}/fd").iterdir()
        return sum(path.is_file() or path.is_char_device() for path in paths)

    expected = daemon.post(PATH, SHORT)["choices"]
    before = descriptors()
    for _ in range(10):
        for connection in [daemon.begin("POST", PATH, SHORT) for _ in range(2)]:
            assert answer(connection).ok()["choices"] == expected
    assert descriptors() == before


def test_calibration_loads_the_model(start_daemon, seeded_model):
    daemon = start_daemon(seeded_model, "--context", 64, "--idle-unload", "1ms")
    wait_until_unloaded(daemon)
    assert "stored" in daemon.request("POST", "/control/calibrate", {"seconds": 1}).events()[-2]


def test_an_idle_daemon_never_wakes(start_daemon, seeded_model):
    daemon = start_daemon(seeded_model, "--context", 512, "--listen", "127.0.0.1:0")

    def switches():
        statuses = Path(f"/proc/{daemon.process.pid}/task").glob("*/status")
        lines = [line for status in statuses for line in status.read_text().splitlines()]
        return [line for line in lines if "ctxt_switches" in line or line.startswith("State:")]

    def sleeps_through():
        before = switches()
        time.sleep(1.2)  # longer than any period that it has
        return switches() == before and "State:\tR (running)" not in before

    with connect(daemon.socket), daemon.begin("POST", PATH, SHORT | {"stream": True}) as kept_alive:
        kept_alive.getresponse().read()
        if daemon.status()["backend"]["device"] != "cpu":
            pytest.skip("the driver's threads have timers of their own")
        wait_for(sleeps_through, "the daemon to sleep")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_stratactl_finds_the_users_socket(start_daemon, seeded_model, folder):
    (folder / "strata").mkdir()
    daemon = start_daemon(seeded_model, "--context", 64, socket_path=folder / "strata/strata.sock")
    program = shutil.copy(STRATACTL, folder)
    for path in (folder, folder / "strata", daemon.socket):
        path.chmod(0o777)
    printed = subprocess.check_output(
        [program, "status", "--json"], env={"XDG_RUNTIME_DIR": folder}, user=65534
    )
    assert json.loads(printed)["pid"] == daemon.process.pid
