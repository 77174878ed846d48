"""`stratactl chat`, piped and at a terminal, and `make run`'s script around it."""

import json
import subprocess
from contextlib import closing

import pytest
from ctl_harness import Terminal, refusal, stratactl
from harness import BUILD, PATIENCE_SECONDS, ROOT, STRATACTL, private_environment, wait_for
from mock_daemon import HOLD, MockDaemon, chat_reply
from mock_hub import MockHub

pytest_plugins = ["mock_daemon"]

PROMPT = "\x1b[?2004h> "  # The terminal is asked to mark what is pasted.
DIM = "\x1b[2m"


def conversation(request):
    return [(message["role"], message["content"]) for message in request["messages"]]


def test_a_streamed_answer_is_the_daemons_whole_one(daemon):
    flags = [
        "chat",
        "--socket",
        daemon.socket,
        "--temperature",
        0,
        "--max-tokens",
        12,
        "--no-thinking",
        "Hello",
    ]
    whole = json.loads(stratactl(*flags, "--json").stdout)["choices"][0]["message"]["content"]
    result = stratactl(*flags)
    assert whole
    assert result.stdout == whole.removesuffix("\n") + "\n"
    assert "tokens/s" in result.stderr


def test_the_daemons_refusal_is_passed_on(daemon):
    assert "512" in refusal("chat", "--socket", daemon.socket, stdin="many words " * 1000)


@pytest.mark.parametrize(
    ("words", "question"),
    [(["Why", "so?"], "Why so?"), ([], 'a "b"\nc'), (["Sum up:", "-"], 'Sum up:\n\na "b"\nc')],
)
def test_a_question_comes_from_arguments_or_a_pipe(mock, words, question):
    mock.reply = lambda _: chat_reply("Because.", reasoning="Hm.")
    result = stratactl("chat", "--socket", mock.socket, "--system", "Be brief.", *words, stdin='a "b"\nc\n')
    assert conversation(mock.requests[0]) == [("system", "Be brief."), ("user", question)]
    assert result.stdout == "Because.\n"
    assert result.stderr == "Hm.\n\n[11 tokens at 50.0 tokens/s, after a prompt of 20 at 200 tokens/s]\n"


def test_text_passes_through_pipes_unchanged(mock):
    text = "a,b\r\n\x1b[1m\0é\u202e\r\n"
    mock.reply = lambda _: chat_reply(text)
    assert stratactl("chat", "--socket", mock.socket, stdin=f"{text}?\r\n").stdout == text
    assert conversation(mock.requests[0]) == [("user", f"{text}?")]


@pytest.mark.parametrize(
    ("words", "stdin", "cause"),
    [
        ([], "Hi\ncafé".encode("latin-1"), r"standard input is not UTF-8: line 2 has the byte \xe9"),
        ([], "Hi".encode("utf-16"), "standard input is UTF-16"),
        (["caf\udce9"], "", "the question is not UTF-8"),
        (["--system", "caf\udce9", "Hi"], "", "--system is not UTF-8"),
    ],
)
def test_text_that_is_not_utf_8_is_refused(mock, words, stdin, cause):
    assert cause in refusal("chat", "--socket", mock.socket, *words, stdin=stdin)
    assert not mock.requests


def test_an_empty_question_is_refused(mock):
    assert "empty" in refusal("chat", "--socket", mock.socket, stdin=" \n")


@pytest.mark.parametrize(
    ("ending", "reason"), [([], "broke off"), ([{"error": {"message": "on fire"}}], "on fire")]
)
def test_a_reply_that_fails_midway_is_a_failure(mock, ending, reason):
    mock.reply = lambda _: chat_reply("Half")[:-2] + ending
    result = stratactl("chat", "--socket", mock.socket, "Hi", status=1)
    assert result.stdout == "Half\n"
    assert reason in result.stderr


def test_a_models_control_characters_are_spelt_out(mock):
    mock.reply = lambda _: chat_reply("\x1b]0;x\x07\r\x9b\0é\t.", reasoning="\x1b[2J")
    with Terminal(STRATACTL, "chat", "--socket", mock.socket, "Hi", env={"NO_COLOR": "1"}) as terminal:
        shown = terminal.read_through("tokens/s]")
    assert shown.startswith("\\u001b[2J\r\n\r\n\\u001b]0;x\\u0007\\u000d\\u009b\\u0000é\t.\r\n")
    assert "\x1b" not in shown


def test_a_conversation_keeps_its_turns_until_cleared(mock):
    mock.reply = lambda request: chat_reply(f"A{len(request['messages'])}", reasoning="Hm.")
    with Terminal(STRATACTL, "chat", "--socket", mock.socket) as terminal:
        terminal.type("one\n\ntwo\\\nlines\n/clear\nthree\n\x04")
        assert f"{DIM}Hm.\x1b[0m\r\n\r\nA1\r\n" in terminal.read_through("tokens/s]")
        assert terminal.exit_status() == 0
    assert [conversation(request) for request in mock.requests] == [
        [("user", "one")],
        [("user", "one"), ("assistant", "A1"), ("user", "two\nlines")],
        [("user", "three")],
    ]
    assert mock.requests[1]["messages"][1]["reasoning_content"] == "Hm."


def test_a_line_can_be_edited_recalled_and_pasted(mock):
    mock.reply = lambda _: chat_reply("So.")
    left, up, rub_out = "\x1b[D", "\x1b[A", "\x7f"
    with Terminal(STRATACTL, "chat", "--socket", mock.socket, env={"TERM": "xterm"}) as terminal:
        for keys in (f"Bär{left}{rub_out}ee\r", f"{up}\x01Root \r", "See: \x1b[200~a\r\tb\x1b[201~?\r"):
            terminal.read_through(PROMPT)
            terminal.type(keys)
        terminal.read_through(PROMPT)
        terminal.type("\x04")
        assert terminal.exit_status() == 0
    assert [text for _, text in conversation(mock.requests[-1])[::2]] == ["Beer", "Root Beer", "See: a\n\tb?"]


def type_into_chat(mock, keys, *flags, **variables):
    """Returns the message that the keys send, and what was shown up to its reply."""
    mock.reply = lambda _: chat_reply("So.")
    command = [STRATACTL, "chat", "--socket", mock.socket, *flags]
    with Terminal(*command, env={"TERM": "xterm"} | variables) as terminal:
        terminal.read_through(PROMPT)
        terminal.type(f"{keys}\r")
        shown = terminal.read_through("tokens/s]")
    return conversation(mock.requests[-1])[-1][1], shown


def test_what_was_typed_is_recalled_in_the_next_chat(mock, folder):
    up = "\x1b[A"
    type_into_chat(mock, "\x1b[200~Bär\rb\x1b[201~", HOME=folder)
    type_into_chat(mock, "Oak", HOME=folder)
    assert type_into_chat(mock, f"{up}{up}!", HOME=folder)[0] == "Bär\nb!"
    file = folder / ".local/state/strata/chat-history.json"
    assert file.stat().st_mode & 0o777 == 0o600

    saved = file.read_text()
    assert type_into_chat(mock, f"{up}Secret", "--no-history", HOME=folder)[0] == "Secret"
    type_into_chat(mock, "Secret", HOME=folder, STRATACTL_NO_HISTORY="1")
    stratactl("chat", "--socket", mock.socket, "Secret", env={"HOME": folder})
    assert file.read_text() == saved


def test_the_oldest_lines_make_way(mock, folder):
    file = folder / "strata/chat-history.json"
    file.parent.mkdir()
    lines = [str(number) for number in range(1000)]
    file.write_text(json.dumps({"version": 1, "lines": lines}))
    type_into_chat(mock, "Oak", XDG_STATE_HOME=folder)
    assert json.loads(file.read_text())["lines"] == [*lines[1:], "Oak"]


def test_a_history_that_cannot_be_saved_ends_no_chat(mock, folder):
    (folder / "file").touch()
    assert "What you type is not saved" in type_into_chat(mock, "Oak", HOME=folder / "file")[1]


def test_ctrl_c_stops_a_reply_and_a_refusal_ends_no_conversation(mock):
    replies = iter([[*chat_reply("So")[:-2], HOLD], [{"error": {"message": "too long"}}], chat_reply("Yes")])
    mock.reply = lambda _: next(replies)
    with Terminal(STRATACTL, "chat", "--socket", mock.socket) as terminal:
        terminal.type("one\n")
        terminal.read_through("So")
        terminal.type("\x03")
        terminal.read_through("[stopped]")
        terminal.type("two\nthree\n/exit\n")
        assert "too long" in terminal.read_through("Yes")
        assert terminal.exit_status() == 0
    assert conversation(mock.requests[-1]) == [("user", "one"), ("assistant", "So"), ("user", "three")]


def test_a_conversation_has_help_and_outlasts_its_daemon(mock, folder):
    mock.reply = lambda _: chat_reply("Yes")
    with Terminal(STRATACTL, "chat", "--socket", mock.socket) as terminal:
        terminal.type("/help\none\n")
        assert "forgets the conversation" in terminal.read_through("tokens/s]")
        mock.close()
        mock.socket.unlink()
        terminal.type("lost\n")
        assert "no daemon" in terminal.read_through("The conversation is kept")
        with closing(MockDaemon(folder)) as again:
            again.reply = mock.reply
            terminal.type("two\n/exit\n")
            terminal.read_through("tokens/s]")
            assert terminal.exit_status() == 0
    assert conversation(again.requests[0]) == [("user", "one"), ("assistant", "Yes"), ("user", "two")]


GRANITE, SMOLLM = "ibm-granite/granite-3.1-1b-a400m-instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def run_environment(folder):
    """scripts/run keeps its socket under TMPDIR, and removes it only after its daemon has exited."""
    (folder / "tmp").mkdir()
    own = {"BUILD": str(BUILD), "TMPDIR": str(folder / "tmp"), "STRATA_SOCKET": str(folder / "none.sock")}
    yield private_environment(folder) | own
    wait_for(lambda: not any((folder / "tmp").iterdir()), "scripts/run to stop its daemon")


def run_script(model, environment):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": PATIENCE_SECONDS}
    return subprocess.run([ROOT / "scripts/run", model], env=environment, **options)


def test_run_without_a_terminal_asks_one_question(seeded_model, run_environment):
    result = run_script(seeded_model, run_environment)
    assert result.returncode == 0, result.stderr
    assert result.stdout
    assert "tokens/s" in result.stderr


@pytest.mark.parametrize("on_hub", [GRANITE, SMOLLM])
def test_run_takes_granite_or_says_that_it_could_not(seeded_model, run_environment, folder, on_hub):
    with closing(MockHub(on_hub)) as hub:
        hub.files = {"tiny-F16.gguf": seeded_model.read_bytes()}
        result = run_script("", run_environment | {"HF_ENDPOINT": hub.url, "XDG_DATA_HOME": str(folder)})
    assert result.returncode == 0, result.stderr
    assert "tokens/s" in result.stderr
    assert (f"{GRANITE} could not be pulled" in result.stderr) == (on_hub == SMOLLM)


def test_run_shows_why_the_daemon_did_not_start(folder, run_environment):
    result = run_script(folder / "absent.gguf", run_environment)
    assert result.returncode == 1
    assert "absent.gguf" in result.stderr


@pytest.mark.parametrize("key", ["\x03", "\x04"])
def test_run_at_a_terminal_chats_until_told_to_leave(seeded_model, run_environment, key):
    with Terminal(ROOT / "scripts/run", seeded_model, env=run_environment) as terminal:
        terminal.read_through(PROMPT)
        terminal.type("Hello\n")
        terminal.read_through("tokens/s")
        terminal.read_through(PROMPT)
        terminal.type(key)
        assert terminal.exit_status() == 0
