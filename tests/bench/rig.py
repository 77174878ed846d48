"""What the benchmarks run on: stand-in models, and a daemon whose memory is watched from outside."""

import contextlib
import enum
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from results import Results
from stand_in.make_model import Tensor, read_geometry
from workload import CONTEXT, FIRST_ID, Job, Timing

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / os.environ.get("BUILD", "build")
MODELS = Path(os.environ.get("STAND_INS", "/dev/shm/strata-stand-ins"))
DISK = Path(os.environ.get("STAND_INS_DISK", "/var/tmp/strata-stand-ins"))
GIB = 1 << 30
# In GiB.
FAMILY_BUDGETS = {"27b": 12.0, "next": 12.0, "gpt-oss": 8.0, "gemma": 12.0, "llama": 8.0, "qwen3": 8.0}
HEADLINE_BUDGETS = {"35b": 10.5, "flash": 16.0} | FAMILY_BUDGETS


class Shard(enum.Enum):
    """The two files of the Flash-Next stand-in."""

    EXPERTS = 0
    NGRAMS = 1


@dataclass
class Bench:
    """What a suite is given."""

    results: Results
    runs: int  # in each quarter of an A B B A
    cache_only: bool  # spares the peer the second loading that it needs to run without its expert cache


@cache
def tensors_of(model: str) -> list[Tensor]:
    return read_geometry(model, None)[1]


def is_dense(model: str) -> bool:
    return not any(tensor.name.endswith("_exps.weight") for tensor in tensors_of(model))


def is_written(name: str) -> bool:
    return (MODELS / f"{name}.written").exists()


def write_model(name: str, stem: str, *options: str) -> None:
    MODELS.mkdir(parents=True, exist_ok=True)
    writer = [sys.executable, str(HERE / "stand_in/make_model.py"), name, str(MODELS / stem), *options]
    subprocess.run(writer, check=True, stdout=subprocess.DEVNULL)


def copy_to_disk(shard: Path) -> Path:
    """Turns a hole into real blocks, past the page cache. One copy is kept at a time, to spare the disk."""
    copy = DISK / shard.name
    if not copy.exists():
        for other in DISK.glob("*.gguf"):
            other.unlink()
        DISK.mkdir(parents=True, exist_ok=True)
        part = DISK / "part.gguf"
        subprocess.run(
            ["dd", f"if={shard}", f"of={part}", "bs=64M", "oflag=direct", "status=none"], check=True
        )
        part.rename(copy)
    return copy


def stand_in(name: str, on_disk: Shard | None = Shard.NGRAMS) -> Path:
    """Writes the model unless it is there. One is kept at a time, to leave RAM for the daemon."""
    if not is_written(name):
        for other in HEADLINE_BUDGETS:
            for file in [*MODELS.glob(f"*{other}*.gguf"), *MODELS.glob(f"{other}.written")]:
                file.unlink()
        write_model(name, name)
        (MODELS / f"{name}.written").touch()
    shards = sorted(MODELS.glob(f"{name}*.gguf"))
    if on_disk is None or len(shards) == 1:
        return shards[0]
    links = MODELS / on_disk.name.lower()
    links.mkdir(exist_ok=True)
    for index, shard in enumerate(shards):
        (links / shard.name).unlink(missing_ok=True)
        (links / shard.name).symlink_to(copy_to_disk(shard) if index == on_disk.value else shard)
    return links / shards[0].name


def draft_layer(name: str, right: float) -> Path:
    write_model(name, f"draft-{name}", f"--draft-layer={right}")
    return MODELS / f"draft-{name}.gguf"


def output_of(program: str, *arguments: object) -> str:
    """Runs one of the benchmarks' own programs."""
    command = [str(part) for part in (BUILD / "test-bin" / program, *arguments)]
    return subprocess.check_output(command, text=True)


def vram_in_use() -> int:
    """By the driver's count, for the whole card, so nothing else may use it."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query)) << 20


def as_flags(settings: dict[str, object]) -> list[str]:
    return [f"{name.replace('_', '-')}={value}" for name, value in settings.items() if value is not None]


def send(socket_path: Path, route: str, body: bytes | None) -> http.client.HTTPConnection:
    """Sends the request, a GET if it has no body, and leaves the response to the caller."""
    connection = http.client.HTTPConnection("strata")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(str(socket_path))
    connection.request("GET" if body is None else "POST", route, body)
    return connection


class Daemon:
    def __init__(self, socket_path: Path) -> None:
        self.socket = socket_path
        self.text = range(FIRST_ID, FIRST_ID)  # the latest conversation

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

    def generate(self, prompt: list[int], count: int, **fields: object) -> tuple[list[int], Timing]:
        """A greedy completion, timed at the client."""
        request = {"prompt": prompt, "max_tokens": count, "temperature": 0, "cache_prompt": False} | fields
        body = json.dumps(request | {"ignore_eos": True, "return_token_ids": True, "stream": True})
        timing = Timing(len(prompt), time.monotonic(), [])
        ids: list[int] = []
        with contextlib.closing(send(self.socket, "/v1/completions", body.encode())) as connection:
            response = connection.getresponse()
            if response.status != 200:
                raise RuntimeError(json.load(response)["error"]["message"])
            for line in response:
                if not line.startswith(b"data: {"):
                    continue
                now, event = time.monotonic(), json.loads(line.removeprefix(b"data: "))
                if "error" in event:
                    raise RuntimeError(event["error"]["message"])
                ids += event["choices"][0].get("token_ids") or []
                timing.arrivals += [now] * (len(ids) - len(timing.arrivals))
        timing.cached_tokens = event["timings"]["cached_tokens"]
        return ids, timing

    def complete(self, prompt: list[int], reply: list[int], cache_prompt: bool = False) -> Timing:
        """Checks that the completion is `reply`."""
        ids, timing = self.generate(prompt, len(reply), cache_prompt=cache_prompt)
        if ids != reply:
            raise RuntimeError(f"the model miscounted after {prompt[-1]}")
        return timing

    def run(self, job: Job, cache_prompt: bool = False) -> Timing:
        return self.complete(job.prompt, job.reply, cache_prompt)

    def start(self, prompt: int, generate: int) -> Timing:
        """A new conversation, on ids that the daemon has not seen."""
        self.text = range(self.text.stop, self.text.stop)
        return self.extend(prompt, generate)

    def extend(self, prompt: int, generate: int) -> Timing:
        """Adds `prompt` ids to the conversation, with the prompt cache on."""
        job = Job(self.text.start, len(self.text) + prompt, generate)
        self.text = range(self.text.start, self.text.stop + prompt + generate)
        return self.complete(job.prompt, job.reply, cache_prompt=True)


def budget_setting(gib: float | None) -> str:
    return "auto" if gib is None else f"{gib:g}GiB"


@contextlib.contextmanager
def serve(
    model: str, on_disk: Shard | None = Shard.NGRAMS, desktop: bool = False, /, **settings: object
) -> Iterator[Daemon]:
    """A ready daemon with a fresh state folder, on the whole machine or in the desktop profile.

    `vram_budget="16GiB"` stands for `--vram-budget 16GiB`, and None for the daemon's own default.
    """
    with tempfile.TemporaryDirectory(prefix="strata-") as name:
        folder = Path(name)
        daemon = Daemon(folder / "strata.sock")
        (folder / "empty.toml").touch()
        method = {"device": "cuda", "context": CONTEXT, "kv": "f16", "batch": 1, "spec": 0}
        private = {"socket": daemon.socket, "state_dir": folder, "config": folder / "empty.toml"}
        flags = as_flags({"model": stand_in(model, on_disk)} | method | private | settings)
        program = BUILD / ("test-bin/stratad_desktop" if desktop else "bin/stratad")
        command = [str(program), *(f"--{flag}" for flag in flags)]
        with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
            try:
                while not daemon.socket.exists() or daemon.report("status")["state"] != "ready":
                    if process.poll() is not None:
                        raise RuntimeError("stratad did not start")
                    time.sleep(0.1)
                yield daemon
            except Exception:
                print((folder / "log").read_text(), file=sys.stderr)
                raise
            finally:
                process.terminate()
