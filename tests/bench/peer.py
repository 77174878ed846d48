"""The engine that Strata is compared with: llama.cpp, as scripts/install-peer leaves it."""

import json
import os
import re
import select
import subprocess
import sys
from collections import Counter
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from results import Results
from rig import BUILD, GIB, HERE, is_dense, stand_in, tensors_of
from workload import Job, Timing

PEER = Path(os.environ.get("PEER", BUILD / "peer"))
LIBRARIES = PEER / "llama_cpp/lib"
PATIENCE_SECONDS = 300  # for one answer; loading takes longest


def host_tensors(model: str) -> str:
    """What a layer leaves in RAM if it does not fit: its experts, or a dense feed-forward network."""
    return r"ffn_(gate|up|down)\.weight" if is_dense(model) else r"ffn_\w+_exps"


def host_bytes_by_layer(model: str) -> list[int]:
    sizes: Counter[int] = Counter()
    for tensor in tensors_of(model):
        if match := re.match(rf"blk\.(\d+)\.{host_tensors(model)}", tensor.name):
            sizes[int(match[1])] += tensor.size
    return [sizes[layer] for layer in sorted(sizes)]


@dataclass(frozen=True)
class Loading:
    """The settings that need a new process."""

    host_layers: int  # the first layers, whose experts stay in RAM
    branches: bool = False  # independent parts of a layer run side by side on the GPU


@dataclass(frozen=True)
class Setup:
    loading: Loading
    ubatch: int
    cache_bytes: int = 0
    cpu_share: float = 0
    threads: int = len(os.sched_getaffinity(0))

    def __str__(self) -> str:
        """In the words of llama.cpp's own programs."""
        text = f"-ncmoe {self.loading.host_layers} -ub {self.ubatch} -t {self.threads}"
        if self.cache_bytes:
            text += (
                f" --moe-cache-mib {self.cache_bytes * 1024 // GIB} --moe-cache-cpu-share {self.cpu_share:g}"
            )
        return f"GGML_CUDA_GRAPH_OPT=1 {text}" if self.loading.branches else text


class Peer:
    """Keeps the weights loaded for as long as the setups allow, and starts afresh after a crash."""

    def __init__(self, model: str, results: Results) -> None:
        if not LIBRARIES.is_dir():
            raise RuntimeError(f"there is no llama-cpp-python in {PEER}; run scripts/install-peer")
        self.model = model
        self.results = results
        self.log = results.folder / "peer.log"
        self.process: subprocess.Popen[str] | None = None
        self.loading: Loading | None = None

    def close(self) -> None:
        if self.process:
            with self.process:
                self.process.kill()
        self.process = self.loading = None

    def open(self, setup: Setup) -> None:
        """A new context, whose expert cache is empty."""
        if setup.loading != self.loading:
            self._load(setup.loading)
        self._ask("open", *astuple(setup)[1:])

    def run(self, job: Job) -> Timing:
        answer = self._ask("run", *astuple(job))
        if answer["miscounted"]:
            name = f"peer's count/{self.model}/{job.first}"
            self.results.fail(name, f"{answer['miscounted']} of {job.reply_tokens} tokens were wrong")
        return Timing(job.prompt_tokens, answer["sent"], answer["arrivals"])

    def _load(self, loading: Loading) -> None:
        self.close()
        environment = os.environ | {
            "PYTHONPATH": str(PEER),
            "GGML_CUDA_GRAPH_OPT": str(int(loading.branches)),
        }
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, HERE / "peer_process.py"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                text=True,
            )
        self._ask("load", str(stand_in(self.model)), loading.host_layers, host_tensors(self.model))
        self.loading = loading
        self.results.add("peer", self._ask("version"))

    def _ask(self, *request: object) -> Any:
        assert self.process and self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answered = select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0]
        if answered and (line := self.process.stdout.readline()):
            return json.loads(line)
        self.close()
        last_words = "\n".join(self.log.read_text(errors="replace").splitlines()[-12:])
        raise RuntimeError(f"llama.cpp {'ended' if answered else 'hung'} in {request}:\n{last_words}")
