"""What the benchmarks run on: stand-in models, and a daemon whose memory is watched from outside."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / os.environ.get("BUILD", "build")
MODELS = Path(os.environ.get("STAND_INS", "/dev/shm/strata-stand-ins"))
GIB = 1 << 30
PLAIN_IDS = 248000  # The tags come after these, so longer texts start over.


def stand_in(name: str) -> Path:
    """Writes the model unless it is there. One is kept at a time, to leave RAM for the daemon."""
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


def as_flags(settings: dict[str, object]) -> list[str]:
    return [f"{name.replace('_', '-')}={value}" for name, value in settings.items()]


@dataclass
class Turn:
    seconds: float  # at the client, for the whole reply
    cached_tokens: int
    decode_rate: float  # by the daemon's timings


class Daemon:
    def __init__(self, socket: Path) -> None:
        self.socket = socket
        self.text = range(1000, 1000)  # the latest conversation

    def ctl(self, *arguments: object) -> str:
        command = [BUILD / "bin/stratactl", "--socket", self.socket, *arguments]
        done = subprocess.run([str(part) for part in command], capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(done.stderr.strip())
        return done.stdout

    def report(self, *arguments: object) -> Any:
        return json.loads(self.ctl(*arguments, "--json"))

    def set(self, **settings: object) -> None:
        self.ctl("set", *as_flags(settings))

    def start(self, prompt: int, generate: int) -> Turn:
        """A new conversation, on ids that the daemon has not seen."""
        self.text = range(self.text.stop, self.text.stop)
        return self.extend(prompt, generate)

    def extend(self, prompt: int, generate: int) -> Turn:
        """Adds `prompt` ids to the conversation, and checks that the model counts on from there."""
        end = self.text.stop + prompt
        ids = [number % PLAIN_IDS for number in range(self.text.start, end + generate)]
        request = {"prompt": ids[:-generate], "max_tokens": generate, "temperature": 0}
        body = json.dumps(request | {"ignore_eos": True, "return_token_ids": True})
        curl = ["curl", "-sS", "--fail-with-body", "--unix-socket", str(self.socket), "--data-binary", "@-"]
        started = time.perf_counter()
        output = subprocess.check_output([*curl, "http://strata/v1/completions"], input=body, text=True)
        seconds = time.perf_counter() - started
        reply = json.loads(output)
        if reply["choices"][0]["token_ids"] != ids[-generate:]:
            raise RuntimeError(f"the model miscounted after {end - 1}")
        self.text = range(self.text.start, end + generate)
        decode_rate = 1000 * (generate - 1) / reply["timings"]["generated_ms"] if generate > 1 else 0
        return Turn(seconds, reply["usage"]["prompt_tokens_details"]["cached_tokens"], decode_rate)


@contextlib.contextmanager
def serve(model: str, **settings: object) -> Iterator[Daemon]:
    """A ready daemon with a fresh state folder. `vram_budget="16GiB"` stands for `--vram-budget 16GiB`."""
    with tempfile.TemporaryDirectory(prefix="strata-") as name:
        folder = Path(name)
        daemon = Daemon(folder / "strata.sock")
        (folder / "empty.toml").touch()
        method = {"model": stand_in(model), "device": "cuda", "context": 8192, "kv": "f16", "batch": 1}
        private = {"socket": daemon.socket, "state_dir": folder, "config": folder / "empty.toml"}
        command = [
            str(BUILD / "bin/stratad"),
            *(f"--{flag}" for flag in as_flags(method | private | settings)),
        ]
        with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
            try:
                while not daemon.socket.exists() or daemon.report("status")["state"] != "ready":
                    if process.poll() is not None:
                        raise RuntimeError("stratad did not start")
                    time.sleep(0.2)
                yield daemon
            except Exception:
                print((folder / "log").read_text(), file=sys.stderr)
                raise
            finally:
                process.terminate()
