"""`stratactl models`, `rm`, `unload`, `run` and `set model`."""

import json
import os
import re
import shutil
import signal

import pytest
from ctl_harness import refusal, stratactl
from harness import wait_for
from pictures import MMPROJ

pytest_plugins = ["mock_hub"]

FIRST, SECOND = "maker/First-GGUF:Q8_0", "second"


class Home:
    """A user's folders, with a library."""

    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment
        self.library = folder / "strata/models"
        self.socket = environment["STRATA_SOCKET"]

    def __call__(self, *arguments, run=stratactl, **variables):
        return run(*arguments, env=self.environment | variables, cwd=self.folder)

    def refused(self, *arguments):
        return self(*arguments, run=refusal)

    def report(self, *arguments, **variables):
        return json.loads(self("--json", *arguments, **variables).stdout)

    def marked(self, mark, **variables):
        return [model["name"] for model in self.report("models", **variables)["models"] if model[mark]]

    def put(self, name, model=None, link=None):
        path = self.library / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if link:
            path.symlink_to(link)
        elif model:
            shutil.copy(model, path)
        else:
            path.write_text("<html>")
        return path

    def contents(self):
        return sorted(str(path.relative_to(self.library)) for path in self.library.rglob("*"))


@pytest.fixture
def home(folder, checked_pull):
    return Home(folder, checked_pull.environment)


@pytest.fixture
def served(home, start_daemon, models):
    home.put("maker/First-GGUF/first-Q8_0.gguf", models.scripted(["One"]))
    home.put("second.gguf", models.scripted(["Two"]))
    return start_daemon(FIRST, "--models-dir", home.library, socket_path=home.socket)


def test_models_needs_no_daemon_and_says_why_a_file_cannot_run(home, seeded_model):
    assert "There are no models" in home("models").stderr
    home.put("good.gguf", seeded_model)
    home.put("bad.gguf")
    _, bad, good = home("models", STRATA_MODEL="good").stdout.splitlines()
    assert re.match(r"bad +6 B  cannot run: bad.gguf is not a GGUF file", bad)
    assert re.fullmatch(r"good .*iB  default", good)
    bad, good = home.report("models")["models"]
    assert "HTML" in bad["problem"]
    assert (good["problem"], good["architecture"]) == (None, "qwen4exp")
    assert good["bytes"] == seeded_model.stat().st_size


def test_models_marks_the_daemons_default_and_loaded_ones(home, served, folder):
    served.complete("hi", model=SECOND, max_tokens=1)
    elsewhere = {"XDG_DATA_HOME": folder / "elsewhere"}
    assert (home.marked("default", **elsewhere), home.marked("loaded", **elsewhere)) == ([FIRST], [SECOND])
    assert home("unload").stdout == "No model is loaded until the next request\n"
    assert served.status()["state"] == "unloaded"
    assert home.marked("loaded") == []


def test_rm_refuses_the_default_and_unloads_a_loaded_model(home, served):
    served.complete("hi", model=SECOND, max_tokens=1)
    assert "default model" in home.refused("rm", "first-gguf")
    assert "Removed second" in home("rm", SECOND).stdout
    assert served.status()["state"] == "unloaded"
    assert home.contents() == ["maker", "maker/First-GGUF", "maker/First-GGUF/first-Q8_0.gguf"]
    assert home("chat", "Hi").stdout == "One\n"


def test_rm_takes_shards_parts_folders_and_at_last_the_draft_layer(home):
    shards = [f"a/b/Q4_0/m-Q4_0-0000{n}-of-00002.gguf" for n in (1, 2)]
    for name in (*shards, f"{shards[0]}.0123abcd.part", "a/b/m-Q8_0.gguf", "a/b/MTP/mtp-m-Q8_0.gguf"):
        home.put(name)
    home.put("a/b/m-F16.gguf.0123abcd.part")
    assert "several models" in home.refused("rm", "a/b")
    assert "there is no model" in home.refused("rm", "a/b:Q5_0")
    assert home.report("rm", "a/b:Q4_0")["freed_bytes"] == 18
    assert not (home.library / "a/b/Q4_0").exists()
    home("rm", "a/b:Q8_0")
    assert (home.library / "a/b/MTP/mtp-m-Q8_0.gguf").exists()
    home("rm", "a/b:F16")
    assert home.contents() == []
    assert home.library.is_dir()


@pytest.mark.parametrize("order", [["a/b", "c/d", "e/f"], ["e/f", "c/d", "a/b"]])
def test_a_shared_draft_layer_goes_with_its_last_model(home, order):
    draft = home.put("a/b/MTP/mtp-m.gguf")
    for repository in order:
        home.put(f"{repository}/m-Q8_0.gguf")
    for repository in ("c/d", "e/f"):
        home.put(f"{repository}/mtp-m.gguf", link="../../a/b/MTP/mtp-m.gguf")
    for repository in order:
        assert draft.exists()
        home("rm", repository)
    assert home.contents() == []


def test_rm_removes_a_link_and_never_its_target(home, folder):
    outside = [folder / name for name in ("one/m.gguf", "one/mtp-m.gguf", "two/x.gguf", "two/y.gguf")]
    for path in outside:
        path.parent.mkdir(exist_ok=True)
        path.write_text("kept")
    home.put("a/b/m-Q8_0.gguf", link=outside[0])
    home.put("a/b/mtp-m.gguf", link=outside[1])
    home.put("c/d", link=folder / "one")
    home.put("two", link=folder / "two")
    assert home.report("rm", "a/b")["freed_bytes"] == 0
    home("rm", "c/d")
    assert "other models too" in home.refused("rm", "two/x")
    assert [path.name for path in home.library.iterdir()] == ["two"]
    assert [path.read_text() for path in outside] == ["kept"] * 4


def test_set_takes_a_relative_path_and_returns_once_it_is_loaded(home, served, models, folder):
    shutil.copy(models.scripted(["Three"]), folder / "third.gguf")
    for value in ("./third.gguf", "third.gguf", "~/third.gguf"):
        home("set", "model=second.gguf")
        assert served.setting("model")[0] == "second.gguf"
        home("set", f"model={value}")
        status = served.status()
        assert (status["state"], status["model"]["path"]) == ("ready", str(folder / "third.gguf"))
        assert served.setting("model")[0] == str(folder / "third.gguf")


def test_run_uses_the_daemon_that_runs(home, served, hub, models, folder):
    assert home("run", SECOND, "Hi").stdout == "Two\n"
    hub.files["tiny-Q8_0.gguf"] = models.scripted(["Three"]).read_bytes()
    assert home("run", hub.name, "Hi", XDG_DATA_HOME=folder / "elsewhere").stdout == "Three\n"
    assert served.status()["model"]["name"] == f"{hub.name}:Q8_0"
    assert "neither a file nor" in home.refused("run", "absent", "Hi")
    assert "not in the daemon's library" in home.refused("run", models.scripted(["Four"]), "Hi")


def test_run_pulls_and_starts_a_daemon_that_stays(home, hub, models):
    hub.files["tiny-Q8_0.gguf"] = models.scripted(["Hello"]).read_bytes()
    first = home("run", f"https://huggingface.co/{hub.name}", "Hi")
    pid = int(re.search(r"`kill (\d+)`", first.stderr)[1])
    try:
        hub.close()
        assert first.stdout == home("run", hub.name, "Hi").stdout == "Hello\n"
        assert home.report("status")["pid"] == os.getsid(pid) == pid
        assert home("get", "idle-unload").stdout == "15min\n"
    finally:
        os.kill(pid, signal.SIGTERM)
        wait_for(lambda: not home.socket.exists(), "the daemon to stop")


def test_run_says_why_the_daemon_did_not_start(home):
    home.put("bad.gguf")
    assert re.search("stratad did not start: .*not a GGUF file", home.refused("run", "bad", "Hi"))


def test_the_daemon_uses_a_draft_layer_from_another_repository(home, hub, models, start_daemon):
    model, draft = models.with_draft_file(models.seeded)
    hub.name, hub.files = "a/b", {"m-Q8_0.gguf": model.read_bytes()}
    home("pull", "a/b")
    hub.name, hub.files = "c/d", {"MTP/mtp-m-Q8_0.gguf": draft.read_bytes()}
    home("pull", "a/b", "--draft", "c/d")
    assert start_daemon("a/b", "--models-dir", home.library).status()["draft_layer"]


@pytest.mark.parametrize(
    ("flag", "setting"),
    [("--port", "--listen"), ("--host", "--listen"), ("--ctx-size", "--context"), ("--parallel", "--batch")],
)
def test_another_servers_flag_points_to_the_setting(start_daemon, seeded_model, flag, setting):
    assert f"use {setting} " in start_daemon(seeded_model, flag, 1, wait=False).failure()


def test_a_vision_tower_comes_with_a_model_that_can_use_it_and_goes_with_the_last(home, hub, models):
    towers = {f"mmproj-{kind}.gguf": MMPROJ.read_bytes() for kind in ("BF16", "F16", "F32")}
    seer = models.seeded("--images").read_bytes()
    hub.name, hub.files = "a/b", {"m-Q8_0.gguf": seer, "m-Q4_0.gguf": seer} | towers
    tower = home.library / "a/b/mmproj-F16.gguf"
    assert "mmproj" not in home.report("pull", "a/b:Q8_0", "--no-mmproj")
    assert "mmproj" not in home.report("pull", "a/b:Q8_0")
    assert home.report("pull", "a/b:Q8_0", "--mmproj")["mmproj"] == str(tower)
    tower.unlink()
    assert home.report("pull", "a/b:Q4_0")["mmproj"] == str(tower)
    tower.write_bytes(MMPROJ.read_bytes()[:5000])
    home("pull", "a/b:Q4_0")
    assert tower.read_bytes() == MMPROJ.read_bytes()
    assert [model["mmproj"] for model in home.report("models")["models"]] == [str(tower)] * 2
    home("rm", "a/b:Q8_0")
    assert home.contents() == ["a", "a/b", "a/b/m-Q4_0.gguf", "a/b/mmproj-F16.gguf"]
    home("rm", "a/b")
    assert home.contents() == []

    hub.files = {"m-Q8_0.gguf": models.seeded(architecture="qwen3moe").read_bytes()} | towers
    assert "mmproj" not in home.report("pull", "a/b")
    hub.files = {"m-Q8_0.gguf": hub.files["m-Q8_0.gguf"]}
    assert "has no vision tower" in home.refused("pull", "a/b", "--mmproj")
