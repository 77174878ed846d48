"""Writes the tiny models of tests/support/tiny_model.h. A byte's token id is its value."""

import os
import subprocess
from pathlib import Path

from harness import BUILD, ROOT

VOCABULARY = 320  # of a seeded model
END_OF_TURN = 258
THINKING_TEMPLATE = ROOT / "tests/unit/text/templates/Qwen3.8-Flash-Next.jinja"
CPU_ONLY = {"qwen3next", "gpt-oss", "gemma4"}


def runnable(*architectures):
    """Those that the device under test runs."""
    on_cpu = os.environ.get("STRATA_DEVICE", "cpu") == "cpu"
    return [name for name in architectures if on_cpu or name not in CPU_ONLY]


class Models:
    def __init__(self, new_path):
        self._new_path = new_path

    def seeded(self, *options, architecture="qwen4exp", seed=1):
        """Random weights and plain ChatML. The options are write_test_model's; returns the first shard."""
        return self._write(*options, architecture, seed, self._new_path())

    def scripted(self, pieces, *options, thinks=False):
        """Answers anything with `pieces`, text or bytes, one token each."""
        options += ("--template", THINKING_TEMPLATE) if thinks else ()
        return self._write(*options, "scripted", self._new_path(), "--", *pieces)

    def with_draft_file(self, make, *arguments, **keywords):
        """Calls `seeded` or `scripted` so that the draft layer is a separate file; returns (model, draft)."""
        draft = self._new_path()
        return make(*arguments, "--draft-file", draft, **keywords), draft

    @staticmethod
    def _write(*arguments):
        words = [word if isinstance(word, bytes) else str(word) for word in arguments]
        printed = subprocess.check_output([BUILD / "test-bin" / "write_test_model", *words], text=True)
        return Path(printed.strip())
