"""Stands in for a daemon on a GPU, whose replies a test writes."""

import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer

import pytest

HOLD = object()  # In a reply: say no more, and wait for the client to leave.
TIMINGS = {"prompt_tokens": 20, "prompt_ms": 100, "generated_tokens": 11, "generated_ms": 200}


def chat_reply(content, reasoning=None):
    deltas = [{"reasoning_content": reasoning}, *({"content": letter} for letter in content)]
    end = {"choices": [{"delta": {}, "finish_reason": "stop"}], "timings": TIMINGS}
    return [*({"choices": [{"delta": delta}]} for delta in deltas), end, "[DONE]"]


def card(number):
    return {
        "device": f"cuda:{number}",
        "first_layer": 24 * number,
        "layers": 24,
        "vram": [{"name": "weights", "bytes": 1 << 30}, {"name": "experts", "bytes": 2 << 30}],
        "vram_budget_bytes": 4 << 30,
        "experts": 100,
        "resident_experts": 25,
        "pcie_frac": 0.5,
        "expert_counts": {"hits": 70, "pcie_misses": 20, "cpu_misses": 10},
    }


class MockDaemon:
    def __init__(self, folder):
        self.socket = folder / "mock.sock"
        self.requests = []
        self.reply = None  # Makes a request's events.
        self.reports = {}  # By path. Any other gets the status.
        self.status = {
            "version": "1",
            "pid": 1,
            "uptime_seconds": 4000,
            "state": "ready",
            "load_seconds": 12,
            "anonymous_bytes": 1 << 30,
            "model": {"name": "m", "path": "/m", "architecture": "a", "vocabulary": 50_000, "context": 8192},
            "backend": {
                "device": "cuda:0",
                "device_name": "Card",
                "cpu_kernels": "avx2",
                "pool_workers": 6,
                "notes": [],
                "ram": [],
                "cards": [card(0)],
                "vram_budget_bytes": 4 << 30,
                "ram_budget_bytes": 8 << 30,
                "disk_experts": 15,
                "disk_bytes": 3 << 30,
                "repeated_steps": 0,
                "experts": 100,
                "resident_experts": 25,
                "pcie_frac": 0.5,
                "expert_counts": {"hits": 70, "pcie_misses": 20, "cpu_misses": 10, "disk_reads": 2},
                "swaps": {"experts": 8, "bytes": 16 << 20},
                "step_times": {
                    "steps": 100,
                    "gpu_seconds": 0.5,
                    "cpu_wait_seconds": 0.25,
                    "pcie_wait_seconds": 0.1,
                    "disk_wait_seconds": 0,
                    "swap_seconds": 0.1,
                    "host_seconds": 0.05,
                },
                "overlap": {"on": False, "reason": "by setting"},
                "prefill_chunk": 4096,
                "fused_prefill": {"on": True, "reason": "in 4 of 4 layers"},
                "prefetch": {"depth": 2, "reason": "the default on this GPU"},
            },
            "prompt_cache": {"limit_bytes": 0},
            "queue": {"waiting": 0},
            "batch": [],
            "draft_layer": False,
            "totals": dict.fromkeys(
                [
                    "completed",
                    "cancelled",
                    "failed",
                    "cached_tokens",
                    "drafted_tokens",
                    "accepted_tokens",
                    *TIMINGS,
                ],
                0,
            ),
        }
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                report = mock.reports.get(self.path, mock.status)
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(report).encode())

            def do_POST(self):
                mock.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                events = mock.reply(mock.requests[-1])
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n: keep-alive\n\n")
                for event in events:
                    if event is HOLD:
                        self.rfile.read()
                    else:
                        self.wfile.write(
                            f"data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()
                        )

        self._server = ThreadingUnixStreamServer(str(self.socket), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


@pytest.fixture
def mock(folder):
    with closing(MockDaemon(folder)) as daemon:
        yield daemon
