"""With prompt-cache-disk, conversations outlast an unload, a switch and a restart."""

import os
import shutil
import stat

import pytest
from models import runnable

PATH = "/v1/completions"
TEXT = [(7 * at) % 200 for at in range(2500)]


@pytest.fixture(params=runnable("qwen4exp", "qwen3moe", "gemma4"))
def model(request, models, folder):
    return shutil.copy(models.seeded("--context", 4096, architecture=request.param), folder / "model.gguf")


@pytest.fixture
def start(start_daemon, model, folder):
    def start(*flags, size="1GiB"):
        given = ["--state-dir", folder / "state", "--models-dir", folder, "--context", 4096]
        return start_daemon(model, *given, *(["--prompt-cache-disk", size] if size else []), *flags)

    return start


def saved(folder):
    return sorted((folder / "state/prompts").glob("*"))


def ask(daemon, prompt, **fields):
    """The cached tokens, and the reply with its log-probabilities."""
    body = {"prompt": prompt, "max_tokens": 4, "temperature": 0, "logprobs": 1, "ignore_eos": True}
    answer = daemon.post(PATH, body | fields)
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"], answer["choices"]


def after_a_restart(start, *flags):
    daemon = start()
    ask(daemon, TEXT)
    assert daemon.stop() == 0
    return start(*flags)


def test_a_conversation_resumes_with_the_same_bits_after_an_unload_a_switch_and_a_restart(
    start, folder, seeded_model
):
    shutil.copy(seeded_model, folder / "other.gguf")
    turns = [TEXT + [3] * count for count in (0, 20, 40, 60)]
    undisturbed = start(size=None)
    expected = [ask(undisturbed, turn) for turn in turns]
    assert undisturbed.stop() == 0
    assert not saved(folder)

    daemon = start()
    found = [ask(daemon, turns[0])]
    daemon.post("/control/unload", {})
    found.append(ask(daemon, turns[1]))
    ask(daemon, "hi", model="other")
    found.append(ask(daemon, turns[2]))
    assert daemon.stop() == 0
    found.append(ask(start(), turns[3]))
    assert found == expected
    assert found[3][0] >= len(TEXT) + 40
    assert {stat.S_IMODE(file.stat().st_mode) for file in saved(folder)} == {0o600}
    assert stat.S_IMODE((folder / "state/prompts").stat().st_mode) == 0o700


def test_another_scope_format_or_file_gets_nothing(start, model):
    daemon = after_a_restart(start)
    assert ask(daemon, [*TEXT, 3], cache_salt="mine")[0] == 0
    daemon.post("/control/set", {"kv": "int8"})
    assert ask(daemon, [*TEXT, 3])[0] == 0
    daemon.post("/control/reset", {"all": True})
    assert ask(daemon, [*TEXT, 3])[0] == len(TEXT)
    assert daemon.stop() == 0
    os.utime(model)
    assert ask(start(), [*TEXT, 3])[0] == 0


@pytest.mark.parametrize("place", [30, 10_000, -1], ids=["header", "history", "end"])
def test_damaged_files_are_dropped_and_change_no_reply(start, folder, place):
    daemon = after_a_restart(start, "--device", "cpu")
    _, expected = ask(daemon, [*TEXT, 3], cache_prompt=False)
    assert daemon.stop() == 0
    daemon = start("--device", "cpu")
    ask(daemon, TEXT)
    assert daemon.stop() == 0
    for file in saved(folder):
        contents = bytearray(file.read_bytes())
        contents[min(place, len(contents) - 1)] ^= 1
        file.write_bytes(contents)
    daemon = start("--device", "cpu")
    assert ask(daemon, [*TEXT, 3]) == (0, expected)
    assert "is dropped" in daemon.log()


def test_the_limit_keeps_the_latest_conversation(start, folder):
    after_a_restart(start).stop()
    limit = sum(file.stat().st_size for file in saved(folder)) * 3 // 2
    daemon = start(size=f"{limit >> 10}KiB")
    later = [9, *TEXT]
    ask(daemon, later)
    assert daemon.stop() == 0
    assert sum(file.stat().st_size for file in saved(folder)) <= limit
    daemon = start()
    assert ask(daemon, [*later, 3])[0] == len(later)
    assert ask(daemon, [*TEXT, 3])[0] < len(TEXT)
