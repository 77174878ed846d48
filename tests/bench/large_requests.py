#!/usr/bin/env python3
"""Times the parsing and tokenising of large requests, and other routes' answers in the meantime.

usage: tests/bench/large_requests.py SOCKET
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rig import send

ROOT = Path(__file__).resolve().parents[2]
COUNT = "/v1/messages/count_tokens"
AGENT_BYTES = 1_200_000  # about 300,000 tokens of code, a little more than the largest context


def ask(path: str, body: bytes | None = None) -> tuple[float, Any]:
    """The seconds that it took, and the answer."""
    start = time.monotonic()
    connection = send(Path(sys.argv[1]), path, body)
    response = connection.getresponse()
    answer = json.load(response)
    connection.close()
    if response.status != 200:
        sys.exit(answer["error"]["message"])
    return time.monotonic() - start, answer


def conversation(text: str, turn_length: int | None = None, **fields: object) -> bytes:
    step = turn_length or len(text)
    turns = [{"role": "user", "content": text[at : at + step]} for at in range(0, len(text), step)]
    return json.dumps({"messages": turns} | fields, ensure_ascii=False).encode()


def repeated(text: str, size: int) -> str:
    return (text.encode() * (size // len(text) + 1))[:size].decode(errors="ignore")


def shapes() -> dict[str, Callable[[int], bytes]]:
    code = "".join(path.read_text() for path in sorted(ROOT.glob("engine/**/*.cpp")))
    letters = "".join(filter(str.isalpha, code))
    return {
        "source code, in turns of 2,000 bytes": lambda size: conversation(repeated(code, size), 2000),
        "one endless word": lambda size: conversation(repeated(letters, size)),
        "one run of spaces": lambda size: conversation(f"a{' ' * size}b"),
        "one run of combining marks": lambda size: conversation(repeated("\u0301\u0316", size)),
        "messages of one letter": lambda size: conversation("a" * (size // 34), 1),
    }


def main() -> None:
    pid = ask("/control/status")[1]["pid"]

    def peak_mib() -> int:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) >> 10

    for name, make in shapes().items():
        cells = []
        for size in (AGENT_BYTES, 10 * AGENT_BYTES):
            body = make(size)
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
            before = peak_mib()
            seconds = min(ask(COUNT, body)[0] for _ in range(3))
            cells.append(f"{seconds:.2f} s, {peak_mib() - before} MiB")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    generation = send(Path(sys.argv[1]), "/v1/chat/completions", conversation("Hi", ignore_eos=True))
    probes = {"/health": None, "/control/status": None, COUNT: conversation("Hi")}
    waits: dict[str, list[float]] = {path: [] for path in probes}
    huge = shapes()["one run of spaces"](10 * AGENT_BYTES)
    with ThreadPoolExecutor(5) as pool:
        pending = [pool.submit(ask, COUNT, huge) for _ in range(5)]
        while not all(request.done() for request in pending):
            for path, probe in probes.items():
                waits[path].append(1000 * ask(path, probe)[0])
            time.sleep(0.02)
    if ask("/control/status")[1]["running"] is None:
        sys.exit("the generation ended too soon; give the daemon a larger context")
    generation.close()
    for path, times in waits.items():
        print(f"{path}, beside a generation and five huge requests: ", end="")
        print(f"median {statistics.median(times):.1f} ms, worst {max(times):.0f} ms of {len(times)}")


if __name__ == "__main__":
    main()
