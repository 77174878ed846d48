"""Starting, stopping, the socket's path, and what the daemon says about itself."""

import os
import shutil
import signal
import socket
import stat
import subprocess

import pytest
from harness import STRATAD, connect, private_environment
from models import VOCABULARY


def test_it_listens_while_it_loads_and_is_ready_only_after(start_loading, systemd):
    daemon, go_on = start_loading()
    for method, path in (("GET", "/health"), ("GET", "/v1/models"), ("POST", "/v1/completions")):
        assert "loading" in daemon.request(method, path, {"prompt": "hi"}).error(503)["message"]
    status = daemon.status()
    assert (status["state"], status["model"], status["backend"]) == ("loading", None, None)
    assert status["loading"] == {"loaded_bytes": 0, "total_bytes": 0}

    go_on()
    notices = systemd.until("READY=1")
    assert notices[0].startswith("STATUS=loading odd.gguf")
    assert notices[-1].startswith("STATUS=serving")
    assert daemon.health() == 200


def test_a_signal_abandons_the_loading(start_loading, systemd):
    daemon, go_on = start_loading()
    daemon.process.terminate()
    assert "READY=1" not in systemd.until("STOPPING=1")
    go_on()
    assert daemon.wait_for_exit() == 0
    assert not daemon.socket.exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_cleanly_despite_idle_clients(start_daemon, seeded_model, how):
    daemon = start_daemon(seeded_model)
    assert stat.S_IMODE(daemon.socket.stat().st_mode) == 0o660
    with connect(daemon.socket):
        assert daemon.stop(how) == 0
    assert not daemon.socket.exists()


def test_status_describes_the_model_and_counts_the_work(start_daemon, seeded_model):
    daemon = start_daemon(seeded_model, "--context", 256)
    timings = daemon.post("/v1/completions", {"prompt": "a secret", "ignore_eos": True})["timings"]
    status = daemon.status()
    assert (status["state"], status["loading"], status["running"]) == ("ready", None, None)
    assert status["pid"] == daemon.process.pid
    assert 0 < status["load_seconds"] < status["uptime_seconds"]
    assert status["anonymous_bytes"] > 0
    model = {"path": str(seeded_model), "architecture": "qwen4exp", "vocabulary": VOCABULARY, "context": 256}
    assert model.items() <= status["model"].items()
    assert status["totals"] == {"completed": 1, "cancelled": 0, "failed": 0} | timings
    backend = status["backend"]
    assert daemon.environment["STRATA_DEVICE"] in ("auto", backend["device"], backend["device"][:4])
    assert sum(use["bytes"] for use in backend["ram"]) > 0
    assert sum(backend["expert_counts"].values()) > 0
    assert "secret" not in daemon.log()


@pytest.mark.parametrize("cpu_count", [1, 2, None], ids=["one CPU", "two CPUs", "all CPUs"])
def test_every_thread_runs_where_the_plan_says(start_daemon, seeded_model, cpu_count):
    allowed = sorted(os.sched_getaffinity(0))[::-1][:cpu_count]
    daemon = start_daemon(seeded_model, cpus=allowed)
    daemon.complete("threads that start late inherit a mask too, so give them the chance")
    report = daemon.get("/control/threads")
    plan, by_role = report["plan"], {}
    assert set(plan["allowed"]) == set(allowed)
    for thread in report["threads"]:
        assert set(thread["cpus"]) == os.sched_getaffinity(thread["id"]) <= set(allowed)
        by_role.setdefault(thread["role"], []).append(thread["cpus"])

    assert by_role.pop("decode") == [[plan["decode"]]]
    workers = [cpu for (cpu,) in by_role.pop("worker", []) + by_role.pop("flag-server", [])]
    assert set(workers) <= set(plan["workers"] or allowed)
    assert plan["decode"] not in plan["workers"]
    assert {"main", "libuv-pool"} <= set(by_role)
    for role, masks in by_role.items():
        assert all(set(mask) == set(plan["housekeeping"]) for mask in masks), role


def test_a_dead_daemons_socket_is_replaced(start_daemon, seeded_model, folder):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(folder / "s"))
    assert start_daemon(seeded_model, socket_path=folder / "s").health() == 200


def test_a_live_daemons_socket_is_left_alone(daemon, start_daemon, seeded_model):
    message = start_daemon(seeded_model, socket_path=daemon.socket, wait=False).failure()
    assert f"{daemon.socket}: another stratad" in message
    assert daemon.health() == 200


def test_another_programs_socket_is_left_alone(start_daemon, seeded_model, folder):
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(folder / "s"))
        other.listen()
        assert (
            "already listening" in start_daemon(seeded_model, socket_path=folder / "s", wait=False).failure()
        )
        connect(folder / "s").close()


@pytest.mark.parametrize(
    ("name", "reason"),
    [("notes.txt", "not a socket"), ("missing/s", "folder does not exist"), ("s" * 120, "too long")],
    ids=["a file", "no folder", "a long path"],
)
def test_an_unusable_path_is_explained_and_nothing_changes(start_daemon, seeded_model, folder, name, reason):
    (folder / "notes.txt").write_text("keep me")
    message = start_daemon(seeded_model, socket_path=folder / name, wait=False).failure()
    assert str(folder / name) in message
    assert reason in message
    assert [path.read_text() for path in folder.iterdir()] == ["keep me"]


def test_the_default_sockets_folder_is_made(seeded_model, folder, systemd):
    # Root's default socket is the system's, so root runs a copy as somebody else.
    user = 65534 if os.geteuid() == 0 else None
    command = [shutil.copy(STRATAD, folder), "--model", shutil.copy(seeded_model, folder)]
    for path in (folder, *folder.iterdir()):
        path.chmod(0o777)
    environment = private_environment(folder) | systemd.env | {"STRATA_DEVICE": "cpu"}
    with subprocess.Popen(command, env=environment, user=user) as process:
        try:
            systemd.until("READY=1")
            connect(folder / "strata" / "strata.sock").close()
        finally:
            process.terminate()


def test_a_bad_flag_is_named(start_daemon, seeded_model):
    assert "--context" in start_daemon(seeded_model, "--context", "lots", wait=False).failure()
