"""Codex CLI, set up as the manual says, does one tool round against a daemon on loopback."""

import json
import re
import subprocess

from conftest import daemon_starter, short_folder
from dialects import tagged_call
from harness import BUILD, PATIENCE_SECONDS, ROOT
from models import Models
from tool_model import tool_user

CODEX = BUILD / "interop/codex/bin/codex"
# Codex is to talk to nobody but the daemon, and to read and run nothing but what the test gives it.
PRIVATE = """
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = { exporter = "none", trace_exporter = "none", metrics_exporter = "none" }
features = { shell_snapshot = false, skill_mcp_dependency_install = false }
allow_login_shell = false
"""


def test_codex_runs_a_command_and_reports_back():
    before = [
        "I will ask the shell.",
        "</think>",
        "\n\n",
        *tagged_call("exec_command", cmd="echo ring-$((6 * 7))"),
    ]
    after = ["It has answered.", "</think>", "\n\n", "The shell ", "has spoken."]
    with short_folder() as home, daemon_starter() as start:
        model = tool_user(Models(lambda: home / "tiny.gguf"), before, after, "--context", 131072)
        daemon = start(model, "--listen", "127.0.0.1:0", "--context", 131072)
        (settings,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/apps.md").read_text(), re.DOTALL)
        (home / "config.toml").write_text(PRIVATE + settings.replace(":8080", f":{daemon.port()}"))
        result = subprocess.run(
            [CODEX, "exec", "--json", "--skip-git-repo-check", "Ask the shell."],
            env={"CODEX_HOME": str(home), "HOME": str(home), "PATH": "/usr/bin:/bin"},
            cwd=home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert daemon.status()["totals"]["completed"] == 2

    events = [json.loads(line) for line in result.stdout.splitlines()]
    items = {event["item"]["type"]: event["item"] for event in events if event["type"] == "item.completed"}
    assert "ring-42" in items["command_execution"]["aggregated_output"], result.stdout
    assert items["agent_message"]["text"] == "The shell has spoken."
    usage = events[-1]["usage"]
    assert usage["cached_input_tokens"] > 0.45 * usage["input_tokens"]  # The second prompt extends the first.
