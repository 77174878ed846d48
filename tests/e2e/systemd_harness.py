"""Installs the units of systemd/ in a folder, and runs them under a real service manager.

The manager is `systemd --user`, in namespaces and a cgroup of its own. It runs as root, so that it can also
give the system's units their user and sandbox.
"""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, PATIENCE_SECONDS, ROOT, wait_for

SOURCES = ROOT / "systemd"

BOOT = """
set -e
mount --bind "$1/run" /run
mount --bind "$2" /run/bin
mount --bind "$1/etc/passwd" /etc/passwd
mount --bind "$1/etc/group" /etc/group
mount -t cgroup2 none /sys/fs/cgroup
/lib/systemd/systemd --user --log-target=console &
wait
"""
ENVIRONMENT = {
    "PATH": os.defpath,
    "HOME": "/run/home",
    "XDG_RUNTIME_DIR": "/run",
    "SYSTEMD_UNIT_PATH": "/run/units",
}


def install_units(scope, folder, bindir, sysconfdir="/etc"):
    """`scope` is "system" or "user"."""
    folder.mkdir(parents=True)
    for source in (SOURCES / scope).iterdir():
        text = source.read_text().replace("@bindir@", str(bindir)).replace("@sysconfdir@", sysconfdir)
        shared = source.suffix == ".conf"
        for place in ("strata.service.d", "strata@.service.d") if shared else (".",):
            (folder / place).mkdir(exist_ok=True)
            (folder / place / source.name.removesuffix(".in")).write_text(text)
    return folder


@contextlib.contextmanager
def own_cgroup():
    """A manager takes over the cgroup that it starts in."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    tops = [mount[1] for mount in mounts if mount[2] == "cgroup2"]
    if not tops or subprocess.run(["unshare", "--mount", "--pid", "--cgroup", "--fork", "true"]).returncode:
        pytest.skip("a service manager needs root, namespaces and cgroup2")
    mine = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
    group = Path(tops[0] + mine) / f"strata-test-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"a service manager needs a cgroup: {error}")
    try:
        yield group
    finally:
        wait_for(lambda: "populated 0" in (group / "cgroup.events").read_text(), "the manager to end")
        for path, _, _ in os.walk(group, topdown=False):
            os.rmdir(path)


class Manager:
    """It sees the folder `run` as /run, and the programs in /run/bin. The daemons log to /run/log."""

    def __init__(self, folder, scope):
        self.folder = folder
        self.run = folder / "run"
        self.units = install_units(scope, self.run / "units", "/run/bin", "/run/etc")
        for path in ("bin", "systemd/system", "etc/strata", "../etc", "units/service.d"):
            (self.run / path).mkdir(parents=True)
        for target in ("default", "basic", "sockets", "shutdown"):
            (self.units / f"{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")
        (self.units / "service.d/test.conf").write_text(
            "[Service]\nStandardOutput=append:/run/log\nRestartSec=0\nWatchdogSec=4\n"
            "Environment=ASAN_OPTIONS=detect_leaks=0\n"  # The leak checker needs ptrace.
        )
        for name in ("passwd", "group"):
            shutil.copy(f"/etc/{name}", folder / "etc")
        subprocess.run(["systemd-sysusers", "--root", folder, SOURCES / "sysusers.conf"], check=True)

    @contextlib.contextmanager
    def running(self):
        with own_cgroup() as group:
            namespaces = ["--mount", "--cgroup", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
            self._process = subprocess.Popen(
                ["unshare", *namespaces, "sh", "-c", BOOT, "sh", self.folder, BUILD / "bin"],
                env=ENVIRONMENT,
                preexec_fn=lambda: (group / "cgroup.procs").write_text("0"),
            )
            try:
                wait_for(self._listens, "the manager")
                self.systemctl("show-environment")  # It has all its sockets by now.
                (self.run / "systemd/notify").chmod(0o777)  # as the system's manager has it
                yield self
            finally:
                self._process.kill()
                self._process.wait()

    def _listens(self):
        assert self._process.poll() is None
        return (self.run / "systemd/private").exists()

    def call(self, *command, status=0):
        """Runs a command in the manager's namespaces, and returns all that it prints."""
        spaces = f"/proc/{self._process.pid}/ns"
        result = subprocess.run(
            ["nsenter", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children", *map(str, command)],
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert result.returncode == status, result.stdout + self.log()
        return result.stdout

    def systemctl(self, *arguments, status=0):
        return self.call("systemctl", "--user", *arguments, status=status)

    def show(self, name, unit="strata"):
        return self.systemctl("show", "--value", "--property", name, unit).strip()

    def log(self):
        return (self.run / "log").read_text() if (self.run / "log").exists() else ""
