"""What the benchmarks run on: stand-in models, and a daemon whose memory is watched from outside."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / os.environ.get("BUILD", "build")
MODELS = Path(os.environ.get("STAND_INS", "/dev/shm/strata-stand-ins"))
GIB = 1 << 30


def stand_in(name: str) -> Path:
    """Writes the model unless it is there. Only one is kept: two, and a daemon's copy, would not fit in RAM."""
    done = MODELS / f"{name}.written"
    if not done.exists():
        MODELS.mkdir(parents=True, exist_ok=True)
        for other in ("flash", "35b"):
            for file in [*MODELS.glob(f"{other}*.gguf"), *MODELS.glob(f"{other}.written")]:
                file.unlink()
        writer = [sys.executable, str(HERE / "stand_in/make_model.py"), name, str(MODELS / name)]
        subprocess.run(writer, check=True, stdout=subprocess.DEVNULL)
        done.touch()
    return min(MODELS.glob(f"{name}*.gguf"))


def vram_in_use() -> int:
    """By the driver's count, for the whole card, so nothing else may use it."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query)) << 20


class Daemon:
    def __init__(self, socket: Path) -> None:
        self.socket = socket

    def ctl(self, *arguments: object) -> str:
        command = [BUILD / "bin/stratactl", "--socket", self.socket, *arguments]
        done = subprocess.run([str(part) for part in command], capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(done.stderr.strip())
        return done.stdout

    def report(self, *arguments: object) -> Any:
        return json.loads(self.ctl(*arguments, "--json"))

    def bench(self, *arguments: object) -> Any:
        return self.report("bench", "--expect-counting", *arguments)


@contextlib.contextmanager
def serve(model: str, **settings: object) -> Iterator[Daemon]:
    """A ready daemon with a fresh state folder. `vram_budget="16GiB"` stands for `--vram-budget 16GiB`."""
    settings = {
        "model": stand_in(model),
        "device": "cuda",
        "context": 8192,
        "kv": "f16",
        "batch": 1,
    } | settings
    with tempfile.TemporaryDirectory(prefix="strata-") as folder:
        daemon = Daemon(Path(folder) / "strata.sock")
        settings |= {"socket": daemon.socket, "state_dir": folder, "config": os.devnull}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        with subprocess.Popen([BUILD / "bin/stratad", *flags]) as process:
            try:
                while not daemon.socket.exists() or daemon.report("status")["state"] != "ready":
                    if process.poll() is not None:
                        raise RuntimeError("stratad did not start")
                    time.sleep(0.2)
                yield daemon
            finally:
                process.terminate()
