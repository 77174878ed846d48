"""llama.cpp, driven through llama-cpp-python's low-level API in a process of its own. peer.py starts it.

Each line of the input is a JSON list, a method of Engine and its arguments, and gets a line in answer.
llama.cpp's log goes to the standard error.
"""

import ctypes
import json
import os
import sys
import time
from typing import Any

import llama_cpp as llama
from workload import CONTEXT, PROMPT_TOKENS, Job

DEBUG_LEVEL = 1


def log(level: int, text: bytes, _: object) -> None:
    """Leaves out the debugging lines, some of which come with every token."""
    if level != DEBUG_LEVEL:
        os.write(2, text)


class Override(ctypes.Structure):
    """llama_model_tensor_buft_override, which the bindings lack."""

    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


class Engine:
    def __init__(self) -> None:
        self.log = llama.llama_log_callback(log)
        llama.llama_log_set(self.log, None)
        llama.llama_backend_init()
        self.context: Any = None

    def load(self, path: str, host_layers: int, tensors: str) -> None:
        """As `--gpu-layers all --n-cpu-moe N --load-mode none`, the mode that pins the host's experts."""
        host_type = llama.llama_cpp._lib.ggml_backend_cpu_buffer_type
        host_type.restype = ctypes.c_void_p
        pattern = rf"blk\.({'|'.join(map(str, range(host_layers)))})\.{tensors}"
        self.overrides = (Override * 2)(Override(pattern.encode(), host_type()))
        options = llama.llama_model_default_params()
        options.n_gpu_layers = -1
        options.load_mode = llama.LLAMA_LOAD_MODE_NONE
        options.lazy_mode = llama.LLAMA_LAZY_MODE_ON  # The n-gram table stays in its file, as with Strata.
        if host_layers:
            options.tensor_buft_overrides = ctypes.addressof(self.overrides)
        self.model = llama.llama_model_load_from_file(path.encode(), options)
        if not self.model:
            raise SystemExit(f"llama.cpp cannot load {path}")

    def open(self, ubatch: int, cache_bytes: int, cpu_share: float, threads: int) -> None:
        """Replaces the context, and with it the expert cache. The weights stay."""
        if self.context:
            llama.llama_free(self.context)
            llama.llama_sampler_free(self.sampler)
        self.sampler: Any = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
        llama.llama_sampler_chain_add(self.sampler, llama.llama_sampler_init_greedy())
        on_the_gpu = llama.llama_sampler_seq_config(0, ctypes.cast(self.sampler, ctypes.c_void_p))
        options = llama.llama_context_default_params()
        options.samplers, options.n_samplers = ctypes.pointer(on_the_gpu), 1
        options.n_ctx, options.n_batch, options.n_ubatch = CONTEXT, PROMPT_TOKENS, ubatch
        options.n_outputs_max = 1  # Or it would set VRAM aside for the logits of a whole ubatch.
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
        options.moe_cache_size, options.moe_cache_cpu_share = cache_bytes, cpu_share
        self.context = llama.llama_init_from_model(self.model, options)
        if not self.context:
            raise SystemExit("llama.cpp cannot make the context")

    def run(self, first: int, prompt_tokens: int, reply_tokens: int) -> dict[str, object]:
        """A wrong token is counted and put right, so that the stream stays the one that Strata gets."""
        job = Job(first, prompt_tokens, reply_tokens)
        reply, arrivals, miscounted = job.reply, [], 0
        ids = (llama.llama_token * prompt_tokens)(*job.prompt)
        batch = llama.llama_batch_get_one(ids, prompt_tokens)
        step = llama.llama_batch_get_one(ids, 1)
        llama.llama_memory_clear(llama.llama_get_memory(self.context), False)
        sent = time.monotonic()
        for expected in reply:
            if status := llama.llama_decode(self.context, batch):
                raise SystemExit(f"llama_decode returned {status}")
            miscounted += llama.llama_sampler_sample(self.sampler, self.context, -1) != expected
            arrivals.append(time.monotonic())
            ids[0], batch = expected, step
        return {"sent": sent, "arrivals": arrivals, "miscounted": miscounted}

    def version(self) -> str:
        return f"llama-cpp-python {llama.__version__}"


def main() -> None:
    engine = Engine()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(engine, method)(*arguments)), flush=True)


if __name__ == "__main__":
    main()
