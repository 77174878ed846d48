"""The units of systemd/, as systemd judges them and as it runs them."""

import json
import re
import shutil
import stat
import subprocess

import pytest
from harness import BUILD, wait_for
from systemd_harness import SOURCES, Manager, install_units

CHAT = ["/run/bin/stratactl", "chat", "--no-thinking", "hi"]


def analyze(*arguments):
    result = subprocess.run(["systemd-analyze", *map(str, arguments)], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    return result.stdout


@pytest.mark.parametrize("scope", ["system", "user"])
def test_systemd_finds_no_fault_in_the_units(folder, scope, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(folder))
    units = install_units(scope, folder / "units", BUILD / "bin")
    paths = [str(path).replace("@.", "@1.") for path in units.iterdir() if path.is_file()]
    assert analyze("verify", f"--{scope}", "--man=no", *paths) == ""


@pytest.mark.parametrize("unit", ["strata.service", "strata@1.service"])
def test_the_exposure_is_at_most_2_5(folder, unit):
    report = analyze(
        "security", "--offline=yes", install_units("system", folder / "units", BUILD / "bin") / unit
    )
    assert float(re.search(r"Overall exposure level for \S+: ([\d.]+)", report)[1]) <= 2.5


def test_the_default_configuration_shows_the_real_defaults(start_daemon, seeded_model, folder):
    text = (SOURCES / "strata.toml").read_text()
    (folder / "all.toml").write_text(re.sub(r"^#(?=[a-z-]+ = )", "", text, flags=re.MULTILINE))
    options = {"env": {"STRATA_DEVICE": ""}}
    shown = start_daemon(seeded_model, "--config", folder / "all.toml", **options).get("/control/settings")
    from_file = {name: s["value"] for name, s in shown["settings"].items() if s["origin"] == "file"}
    plain = start_daemon(seeded_model, "--config", SOURCES / "strata.toml", **options)
    assert len(from_file) == len(re.findall(r"^#[a-z-]+ = ", text, flags=re.MULTILINE)) - 1  # but the model
    assert {name: plain.setting(name) for name in from_file} == {
        n: (v, "default") for n, v in from_file.items()
    }


@pytest.fixture
def boot(folder, models):
    def start(scope):
        manager = Manager(folder, scope)
        shutil.copy(models.scripted(["Hello", "!"]), manager.run / "model.gguf")
        (manager.run / "etc/strata/strata.toml").write_text('model = "/run/model.gguf"\n')
        return manager.running()

    return start


def as_nobody(*groups):
    membership = ["--groups", *groups] if groups else ["--clear-groups"]
    return [
        "env",
        "XDG_RUNTIME_DIR=/run/user/65534",
        "setpriv",
        "--reuid=65534",
        "--regid=65534",
        *membership,
    ]


def test_the_service_starts_on_demand_and_serves_its_group_from_the_sandbox(boot):
    with boot("system") as manager:
        manager.systemctl("start", "strata.socket")
        assert stat.S_IMODE((manager.run / "strata/strata.sock").stat().st_mode) == 0o660
        assert "join its group" in manager.call(*as_nobody(), *CHAT, status=1)
        assert manager.show("ActiveState") == "inactive"

        assert "Hello!" in manager.call(*as_nobody("strata"), *CHAT)
        wait_for(lambda: manager.show("ActiveState") == "active", "READY=1")
        assert manager.show("StatusText").startswith("serving")
        process = manager.call("cat", f"/proc/{manager.show('MainPID')}/status")
        assert {"NoNewPrivs:\t1", "Seccomp:\t2", "CapBnd:\t0000000000000000"} <= set(process.splitlines())
        assert "Uid:\t0" not in process
        assert "only root" in manager.call(
            *as_nobody("strata"), "/run/bin/stratactl", "set", "spec=1", status=1
        )
        manager.call("/run/bin/stratactl", "set", "spec=1")
        assert "cannot bind" not in manager.log()

        manager.systemctl("restart", "strata")
        assert manager.call("/run/bin/stratactl", "get", "spec") == "1\n"
        manager.systemctl("stop", "strata")
        assert manager.show("Result") == "success"
        assert "Hello!" in manager.call(*CHAT)


def test_systemctl_reload_waits_for_the_result(boot):
    with boot("system") as manager:
        config = manager.run / "etc/strata/strata.toml"
        manager.systemctl("start", "strata")
        config.write_text(config.read_text() + "adapt-swaps = 7\n")
        manager.systemctl("reload", "strata")
        assert manager.call("/run/bin/stratactl", "get", "adapt-swaps") == "7\n"
        config.write_text(config.read_text() + "spec = 99\n")
        manager.systemctl("reload", "strata", status=1)
        assert "strata.toml, line 3" in manager.log()
        assert (manager.show("ActiveState"), manager.show("NRestarts")) == ("active", "0")


def test_the_user_unit_feeds_the_watchdog_and_is_restarted_when_killed(boot):
    with boot("user") as manager:
        (manager.units / "strata.service.d").mkdir()
        (manager.units / "strata.service.d/model.conf").write_text(
            "[Service]\nEnvironment=STRATA_MODEL=/run/model.gguf STRATA_STATE_DIR=/run/state\nLimitCORE=0\n"
        )
        manager.systemctl("daemon-reload")
        manager.systemctl("start", "strata")
        since = manager.show("WatchdogTimestampMonotonic")
        wait_for(lambda: manager.show("WatchdogTimestampMonotonic") != since, "WATCHDOG=1")
        first = manager.show("MainPID")
        manager.systemctl("kill", "--signal=KILL", "strata")
        assert "Hello!" in manager.call(*CHAT)
        assert json.loads(manager.call("/run/bin/stratactl", "status", "--json"))["pid"] != int(first)


def test_an_instance_whose_gpu_is_missing_is_retried_and_never_runs_on_the_cpu(boot):
    with boot("system") as manager:
        (manager.run / "etc/strata/strata.toml").rename(manager.run / "etc/strata/gpu99.toml")
        manager.systemctl("start", "strata@99", status=1)
        wait_for(lambda: manager.log().count("error: device is cuda, but") > 1, "a retry")
        assert "serving" not in manager.log()
