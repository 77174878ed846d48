"""Claude Code and Codex CLI, set up as the manual says and with their default tools, work against a daemon.

A scripted model runs a command and looks at a picture. Then another question resumes the conversation.
"""

import base64
import json
import re
import shutil
import subprocess

import pytest
from conftest import daemon_starter, short_folder
from dialects import tagged_call
from harness import ROOT
from models import Models
from peers import TOOLS
from pictures import MMPROJ
from tool_model import tool_user

CLAUDE = TOOLS / "agents/claude_agent_sdk/_bundled/claude"
CODEX = TOOLS / "agents/codex_cli_bin/bin/codex"
MANUAL = (ROOT / "docs/apps.md").read_text()
CONTEXT = 131072
PATIENCE_SECONDS = 900  # The model's tokens are bytes, so the first prompt has some 50,000.

COMMAND = "expr 6 + 4236"
ANSWER = "The shell has spoken."
PICTURE = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGNgaGAAAAEEAIFw9selAAAAAElFTkSuQmCC"

# The agents are to talk to nobody but the daemon, and to read and run nothing but what the test gives them.
PRIVATE_CLAUDE = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
PRIVATE_CODEX = """
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = { exporter = "none", trace_exporter = "none", metrics_exporter = "none" }
features = { shell_snapshot = false, skill_mcp_dependency_install = false, plugins = false, apps = false }
allow_login_shell = false
"""


@pytest.fixture
def home():
    with short_folder() as folder:
        (folder / "leaf.png").write_bytes(base64.b64decode(PICTURE))
        yield folder


@pytest.fixture
def start(home):
    with daemon_starter() as start_daemon:

        def start(first_call, second_call, context=CONTEXT, sees=False):
            """A model that `sees` answers only once a picture's vectors have reached it."""
            before = ["I will look.", "</think>", "\n\n", *first_call, "\n", *second_call]
            after = ["They have answered.", "</think>", "\n\n", ANSWER]
            mmproj = shutil.copy(MMPROJ, home / "mmproj.gguf") if sees else None
            models = Models(lambda: home / "tiny.gguf")
            model = tool_user(models, before, after, "--context", CONTEXT, mmproj=mmproj)
            return start_daemon(
                model, "--listen", "127.0.0.1:0", "--context", context, "--mmproj", mmproj or "off"
            )

        yield start


def events_of(command, home, variables, standard_input=""):
    result = subprocess.run(
        command,
        env={"HOME": str(home), "PATH": "/usr/bin:/bin"} | variables,
        cwd=home,
        input=standard_input,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def check_three_prompts_were_read_as_one(daemon):
    totals = daemon.status()["totals"]
    assert (totals["completed"], totals["failed"], totals["cancelled"]) == (3, 0, 0)
    assert totals["cached_tokens"] > 0.6 * totals["prompt_tokens"]  # Two thirds, less what each turn adds.


@pytest.mark.parametrize("sees", [False, True])
def test_claude_code(start, home, sees):
    daemon = start(
        tagged_call("Bash", command=COMMAND), tagged_call("Read", file_path=home / "leaf.png"), sees=sees
    )
    (line,) = re.findall(r"```sh\n(ANTHROPIC_.*?)```", MANUAL, re.DOTALL)
    variables = dict(re.findall(r"(\w+)=(\S+)", line.replace(":8080", f":{daemon.port()}"))) | PRIVATE_CLAUDE
    claude = [CLAUDE, "--print", "--verbose", "--output-format=stream-json", "--allowedTools=Bash(expr:*)"]

    events = events_of([*claude, "Ask the shell."], home, variables)
    results = [block for event in events if event["type"] == "user" for block in event["message"]["content"]]
    output, picture = sorted((result["content"] for result in results), key=lambda content: str(content))
    assert (output, picture[0]["type"]) == ("4242", "image")
    assert events[-1]["result"] == ANSWER
    assert events[-1]["modelUsage"]["strata"]["contextWindow"] == CONTEXT

    pasted = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}}
    question = {"role": "user", "content": [{"type": "text", "text": "And this one?"}, pasted]}
    line = json.dumps({"type": "user", "message": question}) + "\n"
    events = events_of([*claude, "--continue", "--input-format=stream-json"], home, variables, line)
    assert events[-1]["result"] == ANSWER
    check_three_prompts_were_read_as_one(daemon)
    assert daemon.status()["prompt_cache"]["images_encoded"] == sees  # All three times it is one file.


def codex_items(daemon, home, *arguments, context=CONTEXT):
    """The last item of each type in one turn."""
    (settings,) = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    settings = settings.replace(":8080", f":{daemon.port()}").replace(str(CONTEXT), str(context))
    (home / ".codex").mkdir(exist_ok=True)
    (home / ".codex/config.toml").write_text(PRIVATE_CODEX + settings)
    events = events_of([CODEX, "exec", "--json", "--skip-git-repo-check", *arguments], home, {})
    return {event["item"]["type"]: event["item"] for event in events if event["type"] == "item.completed"}


def codex_records(home, kind):
    (history,) = home.glob(".codex/sessions/**/*.jsonl")
    records = map(json.loads, history.read_text().splitlines())
    return [record["payload"] for record in records if record["type"] == kind]


@pytest.mark.parametrize("sees", [False, True])
def test_codex(start, home, sees):
    daemon = start(
        tagged_call("exec_command", cmd=COMMAND), tagged_call("view_image", path=home / "leaf.png"), sees=sees
    )
    first = codex_items(daemon, home, "Ask the shell.")
    assert first["command_execution"]["aggregated_output"] == "4242\n"
    assert first["agent_message"]["text"] == ANSWER
    assert '"input_image"' in json.dumps(codex_records(home, "response_item"))

    assert codex_items(daemon, home, "resume", "--last", "And now?")["agent_message"]["text"] == ANSWER
    check_three_prompts_were_read_as_one(daemon)


def last_prompt_tokens(daemon):
    return int(re.findall(r"(\d+) prompt tokens", daemon.log())[-1])


@pytest.mark.parametrize("overflows", [False, True])
def test_codex_compacts_a_full_context(start, home, overflows):
    """If even the request for a summary is too long, Codex must understand the refusal and send less."""
    (home / "notes").write_text("A long line of notes.\n" * 1500)
    calls = tagged_call("exec_command", cmd="cat notes"), tagged_call("view_image", path=home / "leaf.png")
    long_outputs = "--config=tool_output_token_limit=20000"
    roomy = start(*calls)
    codex_items(roomy, home, long_outputs, "Read the notes.")
    full = last_prompt_tokens(roomy)
    assert roomy.stop() == 0

    (home / "notes").write_text("Few notes.\n")
    context = full - 23_000 if overflows else full + 2000  # That request lacks the tools' 19,000.
    daemon = start(*calls, context=context)
    items = codex_items(daemon, home, long_outputs, "resume", "--last", "And now?", context=context)
    assert items["command_execution"]["aggregated_output"] == "Few notes.\n"
    assert items["agent_message"]["text"] == ANSWER
    (compaction,) = codex_records(home, "compacted")
    assert ANSWER in compaction["message"]
    assert ("too long for the context" in daemon.log()) == overflows
    assert last_prompt_tokens(daemon) < full - 30_000
