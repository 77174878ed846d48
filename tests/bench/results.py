"""Where figures go: to the terminal and to a JSON file, each as soon as it is measured."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any


def spread(rates: list[float]) -> str:
    return f"{median(rates):.1f} ({min(rates):.1f} to {max(rates):.1f})"


class Results:
    """`results.json` maps names to figures. A run replaces those that it measures and keeps the others."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.path = folder / "results.json"
        self.by_name: dict[str, Any] = json.loads(self.path.read_text()) if self.path.exists() else {}
        self.failures: list[str] = []
        self.started = time.monotonic()

    def say(self, text: str) -> None:
        print(f"[{time.monotonic() - self.started:4.0f} s] {text}", flush=True)

    def add(self, name: str, text: str, **figures: object) -> None:
        self.say(f"{name}: {text}")
        self.by_name[name] = {"text": text} | figures
        fresh = self.path.with_suffix(".new")
        fresh.write_text(json.dumps(self.by_name, indent=1) + "\n")
        fresh.replace(self.path)

    def fail(self, name: str, cause: str) -> None:
        self.failures.append(name)
        self.add(f"failed/{name}", cause)

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Records a failure and goes on, since the other figures are still worth having."""
        self.by_name.pop(f"failed/{name}", None)
        try:
            yield
        except Exception as error:
            self.fail(name, f"{type(error).__name__}: {error}")
