"""`stratactl status`, `threads` and `bench`."""

import json
import os
import socket
import statistics

import pytest
from ctl_harness import refusal, stratactl
from harness import ENDLESS, wait_for

pytest_plugins = ["mock_daemon"]


def report(daemon, *arguments):
    return json.loads(stratactl(*arguments, "--json", "--socket", daemon.socket).stdout)


@pytest.mark.parametrize("command", ["status", "threads", "chat", "bench"])
def test_an_absent_daemon_is_named_as_the_cause(folder, command):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(folder / "dead.sock"))
    for path in (folder / "dead.sock", folder / "absent.sock"):
        assert f"no daemon is listening at {path}; start stratad" in refusal("--socket", path, command)


@pytest.mark.parametrize(
    "arguments", [[], ["dance"], ["pull"], ["bench", "--runs", "0"], ["chat", "--seed", "x"]]
)
def test_wrong_usage_fails_with_advice(arguments):
    result = stratactl(*arguments, status=2)
    assert result.stdout == ""
    assert "--help" in result.stderr


def test_the_flag_outranks_the_variable_and_proxies_are_ignored(daemon, folder):
    stratactl("status", env={"STRATA_SOCKET": daemon.socket, "http_proxy": "http://127.0.0.1:1"})
    stratactl("status", "--socket", daemon.socket, env={"STRATA_SOCKET": folder / "absent.sock"})


def test_status_describes_the_running_daemon(daemon, seeded_model):
    text = stratactl("status", "--socket", daemon.socket).stdout
    for fact in ("ready", f"pid {daemon.process.pid}", str(seeded_model), "512 tokens"):
        assert fact in text
    assert report(daemon, "status")["model"] == daemon.status()["model"]


def test_a_daemon_that_is_starting_is_waited_for(start_daemon, seeded_model):
    daemon = start_daemon(seeded_model, "--listen", "127.0.0.1:0", wait=False)
    text = stratactl("status", "--socket", daemon.socket).stdout
    assert f"URL       http://127.0.0.1:{daemon.port()}\n" in text
    daemon.wait_until_ready()


def test_status_has_the_address_that_is_bound(daemon, start_daemon, seeded_model):
    assert report(daemon, "status")["url"] is None
    by_name = start_daemon(seeded_model, "--listen", "localhost:0")
    assert report(by_name, "status")["url"] == f"http://127.0.0.1:{by_name.port()}"


def test_status_shows_the_prompt_cache_on_the_disk(mock):
    counts = dict.fromkeys(["bytes", "limit_bytes", "tokens", "conversations", "states"], 1)
    mock.status["prompt_cache"] = counts | {"disk_bytes": 5 << 30}
    assert "5.0 GiB on the disk" in stratactl("status", "--socket", mock.socket).stdout


def test_status_shows_the_batch_and_the_drafts(start_roomy):
    daemon = start_roomy("--batch", 2)
    repetitive = {"prompt": "a" * 40, "max_tokens": 40, "logit_bias": {ord("a"): 100}, "temperature": 0}
    timings = daemon.post("/v1/completions", repetitive)["timings"]
    assert 0 < timings["accepted_tokens"] <= timings["drafted_tokens"]
    drafts = f"from lookup; {timings['accepted_tokens']} of {timings['drafted_tokens']} accepted"
    assert drafts in stratactl("--socket", daemon.socket, "status").stdout

    with daemon.begin_running(ENDLESS), daemon.begin_running(ENDLESS):
        wait_for(lambda: len(daemon.status()["batch"]) == 2, "both to run")
        assert stratactl("--socket", daemon.socket, "status").stdout.count("prompt tokens read") == 2
        assert "strata_requests_running 2" in daemon.request("GET", "/metrics").body.decode()


def test_status_shows_the_gpu_and_its_expert_cache(mock):
    text = stratactl("status", "--socket", mock.socket).stdout
    for fact in (
        "cuda:0 (Card)",
        "3.0 GiB planned",
        "25 in VRAM, 60 in RAM, 15 on disk",
        "70.0%; 20.0% read over PCIe",
        "1 h 6 min",
        "2.50 ms   25% waiting for the CPU",
        "off: by setting",
        "depth 2: the default on this GPU",
    ):
        assert fact in text


def test_status_shows_how_far_loading_has_got(mock):
    mock.status |= {
        "state": "loading",
        "loading": {"loaded_bytes": 1 << 20, "total_bytes": 1 << 30},
        "model": None,
    }
    assert "1.0 MiB of 1.0 GiB" in stratactl("status", "--socket", mock.socket).stdout


def test_a_models_name_cannot_steer_the_terminal(mock):
    mock.status["model"]["name"] = name = "a\x1b[2J\x9b2J"
    assert r"a\u001b[2J\u009b2J" in stratactl("status", "--socket", mock.socket).stdout
    assert report(mock, "status")["model"]["name"] == name


def test_a_models_path_is_one_line_of_a_report_and_unchanged_for_a_script(start_daemon, seeded_model, folder):
    path = folder / "a\x1b[2J\nforged.gguf"
    path.write_bytes(seeded_model.read_bytes())
    daemon = start_daemon(path)
    for command in ("status", "get"):
        assert r"a\u001b[2J\u000aforged.gguf" in stratactl(command, "--socket", daemon.socket).stdout
    assert stratactl("get", "model", "--socket", daemon.socket).stdout == f"{path}\n"


def test_a_value_that_is_given_twice_is_refused(daemon):
    for second in ("pool-workers=2", "pool_workers=2"):
        assert "twice" in refusal("set", "pool-workers=1", second, "--socket", daemon.socket)
    assert "--seed" in stratactl("chat", "--seed", 1, "--seed", 2, "Hi", status=2).stderr


def test_threads_shows_the_kernels_masks(daemon):
    threads = report(daemon, "threads")["threads"]
    assert {t["id"]: set(t["cpus"]) for t in threads} == {
        int(task): os.sched_getaffinity(int(task)) for task in os.listdir(f"/proc/{daemon.process.pid}/task")
    }
    decode = next(thread for thread in threads if thread["role"] == "decode")
    rows = [line.split() for line in stratactl("threads", "--socket", daemon.socket).stdout.splitlines()]
    assert [str(decode["id"]), decode["name"], "decode", str(*decode["cpus"])] in rows


def test_bench_fits_itself_to_a_small_model(start_daemon, seeded_model):
    daemon = start_daemon(seeded_model, "--context", 32)
    result = report(daemon, "bench")
    assert result["prompt_tokens"] + result["generated_tokens"] == 32
    assert len(result["runs"]) == 5
    assert daemon.status()["totals"]["generated_tokens"] == 6 * result["generated_tokens"]
    for rate in ("prefill_tokens_per_second", "decode_tokens_per_second"):
        assert result[rate] == statistics.median(run[rate] for run in result["runs"]) > 0
    assert not result["counted"]
    assert "miscounted" in refusal("bench", "--expect-counting", "--socket", daemon.socket)


def counter(mock, wrong_at=None):
    """Counts on and keeps the totals. Each request finds more of its 100 experts resident than the last."""

    def reply(request):
        ids = [request["prompt"][-1] + 1 + n for n in range(request["max_tokens"])]
        mock.status["totals"]["prompt_tokens"] += len(request["prompt"])
        mock.status["totals"]["generated_tokens"] += len(ids)
        mock.status["backend"]["expert_counts"]["hits"] += len(mock.requests)
        mock.status["backend"]["expert_counts"]["cpu_misses"] += 100 - len(mock.requests)
        return [*({"choices": [{"token_ids": [0 if n == wrong_at else n]}]} for n in ids), "[DONE]"]

    return reply


def test_bench_follows_the_method(mock):
    mock.reply = counter(mock)
    result = report(mock, "bench", "--expect-counting")
    assert [request["prompt"] for request in mock.requests] == [
        list(range(first, first + 4096)) for first in range(1000, 1000 + 6 * 4608, 4608)
    ]
    assert all((r["max_tokens"], r["temperature"], r["ignore_eos"]) == (512, 0, True) for r in mock.requests)
    assert result["counted"]
    assert result["hit_rate"] == (2 + 3 + 4 + 5 + 6) / 500  # Without the warm-up.


def test_a_later_bench_takes_new_ids_and_says_when_there_are_none(mock):
    mock.reply = counter(mock)
    mock.status["model"]["vocabulary"] = 800
    flags = ["bench", "--prompt", 100, "--generate", 50, "--runs", 1]
    assert [report(mock, *flags)["fresh_ids"] for _ in range(2)] == [True, True]
    assert [request["prompt"][0] for request in mock.requests] == [100, 250, 400, 550]
    assert "prompts repeat" in stratactl(*flags, "--socket", mock.socket).stdout
    assert max(request["prompt"][-1] for request in mock.requests) + 50 < 800


def test_one_wrong_token_is_a_miscount(mock):
    mock.reply = counter(mock, wrong_at=1025)
    message = refusal("bench", "--prompt", 20, "--generate", 8, "--expect-counting", "--socket", mock.socket)
    assert "from 1000 to 1024, it did not give 1025" in message
