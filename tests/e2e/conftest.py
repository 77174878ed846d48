"""Fixtures: tiny models, and daemons that serve them.

The programs come from the folder STRATA_BUILD (`build` by default), and run on STRATA_DEVICE (`cpu`).
"""

import contextlib
import itertools
import tempfile
from pathlib import Path

import pytest
from harness import Daemon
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
