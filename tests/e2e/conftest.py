"""Fixtures: tiny models, and daemons that serve them.

The programs come from the folder STRATA_BUILD (`build` by default), and run on STRATA_DEVICE (`cpu`).
"""

import contextlib
import fcntl
import itertools
import os
import socket
import tempfile
from pathlib import Path

import pytest
from gguf_edit import Gguf
from harness import ENDLESS, Daemon, Notifications, wait_for
from models import Models


@contextlib.contextmanager
def short_folder():
    """pytest's own folders have paths too long for a socket."""
    with tempfile.TemporaryDirectory(prefix="strata-") as name:
        yield Path(name)


@contextlib.contextmanager
def daemon_starter():
    with contextlib.ExitStack() as cleanup:

        def stop(daemon):
            if daemon.process.poll() is None:
                assert daemon.stop() == 0, daemon.log()
            assert daemon.process.returncode >= 0, f"stratad crashed:\n{daemon.log()}"

        def start(model, *flags, wait=True, **options):
            daemon = Daemon(cleanup.enter_context(short_folder()), model, *flags, **options)
            cleanup.callback(stop, daemon)
            return daemon.wait_until_ready() if wait else daemon

        yield start


@pytest.fixture
def folder():
    with short_folder() as path:
        yield path


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    numbers = itertools.count()
    return Models(lambda: tmp_path_factory.mktemp(f"model{next(numbers)}-") / "tiny.gguf")


@pytest.fixture(scope="session")
def seeded_model(models):
    return models.seeded()


@pytest.fixture
def start_daemon():
    """start_daemon(model, *flags) returns a ready Daemon, which is stopped after the test."""
    with daemon_starter() as start:
        yield start


@pytest.fixture(scope="module")
def start_shared_daemon():
    """The same, for a daemon that a file's tests share."""
    with daemon_starter() as start:
        yield start


@pytest.fixture(scope="session")
def daemon(seeded_model):
    """Serves the seeded model with a context of 512 tokens. Many tests share it."""
    with daemon_starter() as start:
        yield start(seeded_model, "--context", 512)


@pytest.fixture
def systemd(folder):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        yield Notifications(receiver, folder / "notify")
        receiver.shutdown(socket.SHUT_RD)


@pytest.fixture
def start_loading(start_daemon, seeded_model, folder, systemd):
    """Returns a daemon that stays in its loading, and the function that lets it go on.

    Its model earns a warning, and its log is a pipe that is full.
    """
    model = Gguf(seeded_model).set({"general.sampling.temp": -1.0}).write(folder / "odd.gguf")
    reader, writer = os.pipe()
    size = fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)
    os.write(writer, bytes(size))

    def start(*flags, **options):
        daemon = start_daemon(model, *flags, wait=False, stderr=writer, env=systemd.env, **options)
        os.close(writer)
        wait_for(daemon.health, "the socket")
        return daemon, lambda: os.read(reader, size)

    yield start
    os.close(reader)


@pytest.fixture
def start_roomy(start_daemon, models):
    """Starts a daemon with a context so long that harness.ENDLESS ends only if it is made to."""

    def start(*flags, **options):
        context = ENDLESS["max_tokens"]
        return start_daemon(models.seeded("--context", context), "--context", context, *flags, **options)

    return start
