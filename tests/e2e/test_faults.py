"""Faults of the machine: stalled threads, a kill, the state folder, the model's file and the memory limit.

test_lifecycle.py has the socket's path, test_bad_models.py bad files and logits, and test_http.py and
test_queue.py bad clients.
"""

import contextlib
import ctypes
import http.client
import itertools
import json
import os
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from gguf_edit import Gguf
from harness import ENDLESS, Reply, wait_for

PATH = "/v1/completions"
DAEMON_BYTES = 192 << 20  # what the RAM budget keeps for the program itself
PROBE = {"seed": 1, "max_tokens": 8, "ignore_eos": True, "logprobs": 0}


def with_mounts(*mounts):
    """start_daemon's options for a daemon that alone sees these mounts."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this needs a mount namespace")
    script = "".join(f"mount {mount} && " for mount in mounts) + 'exec "$@"'
    return {"launcher": [*unshare, "sh", "-c", script, "sh"]}


@contextlib.contextmanager
def frozen(daemon, role):
    """Stops one of an idle daemon's threads for good. The daemon must exit by the end of the block."""
    seize, interrupt, any_thread = 0x4206, 0x4207, 0x40000000
    threads = [thread["id"] for thread in daemon.get("/control/threads")["threads"] if thread["role"] == role]
    if not threads:
        pytest.skip(f"there is no {role} thread")
    wait_for(lambda: "sleeping" in Path(f"/proc/{threads[0]}/status").read_text(), "it to hold no lock")
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(seize, threads[0], None, None) or ptrace(interrupt, threads[0], None, None):
        pytest.skip("this needs ptrace")
    os.waitpid(threads[0], any_thread)
    try:
        yield
        wait_for(lambda: os.waitpid(threads[0], any_thread | os.WNOHANG)[0], "the daemon to exit")
    except BaseException:
        daemon.process.kill()
        os.waitpid(threads[0], any_thread)
        raise


@pytest.fixture
def watched(start_roomy, systemd):
    daemon = start_roomy(env=systemd.env | {"WATCHDOG_USEC": "1600000"})
    systemd.until("WATCHDOG=1")
    return daemon


def test_a_stalled_decode_thread_fails_the_requests_and_the_process(watched, systemd):
    with frozen(watched, "decode"), watched.begin("POST", PATH, ENDLESS | {"stream": True}) as streamed:
        assert "stalled" in watched.request("POST", PATH, ENDLESS).error(500)["message"]
        assert "stalled" in Reply.read(streamed.getresponse()).events()[-1]["error"]["message"]
    assert "stalled" in watched.failure()
    systemd.until("STATUS=the GPU or a thread has stalled")
    assert not watched.socket.exists()


def test_a_stalled_worker_fails_the_running_request_and_the_process(watched):
    with (
        frozen(watched, "worker"),
        watched.begin_running(ENDLESS) as running,
        # The others take over a sleeping worker's share, but this must wait for it.
        watched.begin("POST", "/control/set", {"pool-workers": "0"}),
    ):
        assert "stalled" in Reply.read(running.getresponse()).error(500)["message"]
    assert "stalled" in watched.failure()


def test_a_missing_driver_fails_the_start_if_cuda_is_asked_for(start_daemon, seeded_model):
    options = {"env": {"CUDA_VISIBLE_DEVICES": ""}, "wait": False}
    assert "device is cuda, but" in start_daemon(seeded_model, "--device", "cuda", **options).failure()
    fallen_back = start_daemon(seeded_model, "--device", "auto", **options).wait_until_ready()
    assert "warning: running on the CPU" in fallen_back.log()
    assert "running on the CPU" in fallen_back.status()["backend"]["notes"][0]


def test_a_kill_at_any_moment_keeps_all_that_was_acknowledged(start_daemon, seeded_model, folder):
    def start():
        return start_daemon(seeded_model, "--context", 8, "--state-dir", folder, socket_path=folder / "s")

    daemon = start()
    daemon.post("/control/forget-calibration", {})
    (file,) = folder.glob("calibration/*")
    file.write_text(json.dumps({"version": 1, "settings": {"adapt-decay": "0.5"}}))
    daemon.kill()
    daemon = start()
    calibrated = daemon.request("POST", "/control/calibrate", {"seconds": 1}).events()[-3]["result"]["values"]
    assert calibrated

    values = itertools.count(1)
    for moment in range(12):
        daemon.post(
            "/control/set", {"adapt-swaps": (acknowledged := next(values)), "adapt-every": acknowledged}
        )
        killer = threading.Timer(moment * 0.0017, daemon.kill)
        killer.start()
        with contextlib.suppress(OSError, http.client.HTTPException):
            for value in values:
                daemon.post("/control/set", {"adapt-swaps": value, "adapt-every": value})
                acknowledged = value
        killer.join()

        daemon = start()
        assert daemon.setting("adapt-swaps") == daemon.setting("adapt-every")
        assert int(daemon.setting("adapt-swaps")[0]) in (acknowledged, acknowledged + 1)
        assert json.loads(file.read_text())["settings"] == calibrated
        assert "warning" not in daemon.log()
    assert {path.name for path in folder.glob("settings*")} <= {"settings.json", "settings.json.new"}


def assert_refuses_changes(daemon, cause):
    for route, body in (("set", {"spec": "2"}), ("reset", {"all": True}), ("forget-calibration", {})):
        message = daemon.request("POST", f"/control/{route}", body).error(500)["message"]
        assert message.startswith("nothing was changed")
        assert cause in message
    assert daemon.setting("spec") == ("1", "run time")
    assert daemon.complete("hi", max_tokens=1)


def test_a_full_state_folder_refuses_changes_until_there_is_room(start_daemon, seeded_model, folder):
    daemon = start_daemon(
        seeded_model, "--state-dir", folder, **with_mounts(f"-t tmpfs -o size=64k none {folder}")
    )
    state = Path(f"/proc/{daemon.process.pid}/root{folder}")
    daemon.post("/control/set", {"spec": "1"})
    with pytest.raises(OSError, match="No space"):
        (state / "ballast").write_bytes(bytes(1 << 20))
    assert_refuses_changes(daemon, "No space left")
    assert json.loads((state / "settings.json").read_text())["settings"] == {"spec": "1"}
    (state / "ballast").unlink()
    daemon.post("/control/set", {"spec": "2"})


def test_a_read_only_state_folder_is_read_and_refuses_changes(start_daemon, seeded_model, folder):
    first = start_daemon(seeded_model, "--state-dir", folder)
    first.post("/control/set", {"spec": "1"})
    first.stop()
    daemon = start_daemon(
        seeded_model, "--state-dir", folder, **with_mounts(f"--bind -o ro {folder} {folder}")
    )
    assert_refuses_changes(daemon, "Read-only file system")


def test_a_second_daemon_on_a_state_folder_serves_but_overwrites_nothing(start_daemon, seeded_model, folder):
    first = start_daemon(seeded_model, "--state-dir", folder)
    first.post("/control/set", {"spec": "1"})
    second = start_daemon(seeded_model, "--state-dir", folder)
    assert (
        f"warning: no change can be stored, since another stratad keeps its state in {folder}" in second.log()
    )
    assert_refuses_changes(second, "another stratad")

    first.post("/control/set", {"adapt-swaps": "7"})
    first.stop()
    second.post("/control/set", {"spec": "2"})
    assert json.loads((folder / "settings.json").read_text())["settings"] == {"spec": "2", "adapt-swaps": "7"}


@pytest.fixture(params=["off", "1ms"], ids=["loaded", "unloaded"])
def served_copy(request, start_daemon, seeded_model, folder):
    """A daemon that has answered once, its model's file, and that answer."""
    path = Path(shutil.copy(seeded_model, folder))
    daemon = start_daemon(path, "--context", 64, "--idle-unload", request.param)
    before = daemon.complete("hi", **PROBE)
    wait_for(lambda: request.param == "off" or daemon.status()["state"] == "unloaded", "the model to unload")
    return daemon, path, before


def test_a_model_whose_name_goes_to_another_is_served_until_a_restart(served_copy, models, folder):
    daemon, path, before = served_copy
    Path(shutil.copy(models.seeded(architecture="qwen3moe"), folder / "new")).replace(path)
    assert daemon.complete("hi", **PROBE) == before


def test_a_truncated_model_fails_requests_until_it_is_restored(served_copy, seeded_model):
    daemon, path, before = served_copy
    os.truncate(path, path.stat().st_size - 4096)
    assert str(path) in daemon.request("POST", PATH, {"prompt": "hi"}).error(500)["message"]
    status = daemon.status()
    assert (status["state"], status["totals"]["failed"]) == ("unloaded", 1)
    assert str(path) in status["backend"]["notes"][0]
    shutil.copy(seeded_model, path)
    assert daemon.complete("hi", **PROBE) == before


def test_weights_that_are_overwritten_are_never_mixed_with_the_old(
    served_copy, start_daemon, seeded_model, models
):
    daemon, path, before = served_copy
    file = Gguf(seeded_model)
    file.data = Gguf(models.seeded(seed=2)).data
    file.write(path)
    assert (
        before
        != daemon.complete("hi", **PROBE)
        == start_daemon(path, "--context", 64).complete("hi", **PROBE)
    )


def test_a_model_that_is_overwritten_while_busy_gives_one_models_reply_or_an_error(
    start_daemon, seeded_model, models, folder
):
    path = Path(shutil.copy(seeded_model, folder))
    file = Gguf(seeded_model)
    file.data = Gguf(models.seeded(seed=2)).data
    new = file.write(folder / "new.gguf")
    daemon = start_daemon(path, "--context", 64, "--batch", 2)
    body = {"prompt": "hi", **PROBE, "max_tokens": 40}
    expected = [each.post(PATH, body)["choices"] for each in (daemon, start_daemon(new, "--context", 64))]
    replies = []
    done = threading.Event()

    def keep_busy():
        while not done.is_set():
            reply = daemon.request("POST", PATH, body)
            replies.append(reply.json()["choices"] if reply.status == 200 else None)

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_busy) for _ in range(5)]
        try:
            wait_for(lambda: replies, "a reply")
            with path.open("r+b") as target:
                target.write(new.read_bytes())
            wait_for(lambda: expected[1] in replies, "the new model's reply")
        finally:
            done.set()
        assert not any(client.exception() for client in clients)
    assert all(reply in (*expected, None) for reply in replies)


def test_ram_budget_is_shown_and_one_that_is_too_small_is_refused(start_daemon, seeded_model):
    status = start_daemon(seeded_model, "--ram-budget", "1GiB").status()
    planned = sum(use["bytes"] for use in status["backend"]["ram"]) + status["prompt_cache"]["limit_bytes"]
    assert status["anonymous_bytes"] < status["backend"]["ram_budget_bytes"] == 1 << 30
    assert planned < 1 << 30
    assert "raise ram-budget" in start_daemon(seeded_model, "--ram-budget", "100MiB", wait=False).failure()


def test_a_file_that_is_overwritten_with_another_model_ends_the_process(served_copy, models):
    daemon, path, _ = served_copy
    shutil.copy(models.seeded(architecture="qwen3moe"), path)
    assert "takes a restart" in daemon.request("POST", PATH, {"prompt": "hi"}).error(500)["message"]
    assert f"{path} has been overwritten" in daemon.failure()


def in_cgroup(folder, limit, used=0, file_cache=0):
    """start_daemon's options for a daemon that finds these figures for its cgroup."""
    group = folder / "cgroup"
    group.mkdir(exist_ok=True)
    for name, text in {"max": limit, "current": used, "stat": f"inactive_file {file_cache}"}.items():
        (group / f"memory.{name}").write_text(f"{text}\n")
    return with_mounts(f"--bind {group} /sys/fs/cgroup")


def planned_bytes(daemon):
    return {use["name"]: use["bytes"] for use in daemon.status()["backend"]["ram"]}


def test_file_cache_counts_as_free_under_a_cgroups_limit(start_daemon, seeded_model, folder):
    flags = [seeded_model, "--context", 512, "--device", "cpu"]
    plan = planned_bytes(start_daemon(*flags))
    unit = 64 << 20
    assert planned_bytes(start_daemon(*flags, **in_cgroup(folder, 16 * unit, 15 * unit, 14 * unit))) == plan
    message = start_daemon(*flags, wait=False, **in_cgroup(folder, 16 * unit, 15 * unit, unit)).failure()
    assert re.search(r"needs .*iB of RAM, but the RAM budget leaves it 0 B", message)


def test_a_load_that_finds_no_room_fails_its_requests_and_the_next_tries_again(
    start_daemon, seeded_model, folder
):
    daemon = start_daemon(seeded_model, "--idle-unload", "1ms", **in_cgroup(folder, 1 << 40))
    (folder / "cgroup/memory.current").write_text(str(1 << 40))
    wait_for(lambda: daemon.status()["state"] == "unloaded", "the model to unload")
    assert "of RAM" in daemon.request("POST", PATH, {"prompt": "hi"}).error(503)["message"]
    (folder / "cgroup/memory.current").write_text("0")
    assert daemon.complete("hi", max_tokens=1)


def test_a_mapped_model_that_is_truncated_fails_the_requests_and_the_process(start_daemon, models):
    context = ENDLESS["max_tokens"]
    path = models.seeded("--context", context, architecture="qwen3moe")
    flags = [path, "--context", context, "--device", "cpu", "--batch", 1, "--prompt-cache", "off"]
    needed = sum(planned_bytes(start_daemon(*flags)).values()) + DAEMON_BYTES
    daemon = start_daemon(*flags, "--ram-budget", f"{(needed - 1) >> 10}KiB")
    regions = Path(f"/proc/{daemon.process.pid}/smaps").read_text()
    mapped = re.findall(rf"{re.escape(str(path))}\n.*?VmFlags:([^\n]*)", regions, flags=re.DOTALL)
    assert mapped
    assert all("dd" in flags.split() for flags in mapped), "weights would be in a core dump"

    with daemon.begin_running(ENDLESS) as running:
        os.truncate(path, 0)
        message = Reply.read(running.getresponse()).error(500)["message"]
    if "was written to" in message:  # It fell between two steps, where the daemon looks at the file itself.
        assert daemon.status()["totals"]["failed"] == 1
    else:
        assert "truncated" in message
        assert str(path) in daemon.failure()
