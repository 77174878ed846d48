"""Runs the programs that tests/interop/run installs."""

import os
import subprocess
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[2] / os.environ.get("STRATA_BUILD", "build") / "interop"


def output_of(*command: object) -> str:
    result = subprocess.run(
        list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    assert result.returncode == 0, result.stderr.decode(errors="replace")[-2000:]
    return result.stdout.decode()


def llama_tool(name: str, *arguments: object) -> str:
    return output_of(TOOLS / f"llama.cpp/bin/llama-{name}", *arguments)
