"""Starts the real stratad and talks to it over its socket. conftest.py makes fixtures of these."""

import contextlib
import http.client
import json
import os
import queue
import re
import signal
import socket
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("STRATA_BUILD", "build")
STRATAD = BUILD / "bin" / "stratad"
STRATACTL = BUILD / "bin" / "stratactl"

# Only a hang takes this long. No test depends on how fast anything is.
PATIENCE_SECONDS = 120

ENDLESS = {"prompt": "hi", "max_tokens": 200_000, "ignore_eos": True}
FROM_SYSTEMD = ("NOTIFY_SOCKET", "CREDENTIALS_DIRECTORY", "WATCHDOG_USEC", "WATCHDOG_PID", "JOURNAL_STREAM")


def wait_for(condition, what):
    """Polls for something that sends no event, and returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return value


def private_environment(folder):
    """Keeps a program away from the user's settings, state and daemon. Only the device is passed on."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("STRATA_") and name not in FROM_SYSTEMD
    }
    for name in (
        "XDG_RUNTIME_DIR",
        "XDG_CONFIG_HOME",
        "XDG_STATE_HOME",
        "CONFIGURATION_DIRECTORY",
        "STATE_DIRECTORY",
    ):
        environment[name] = str(folder)
    environment["STRATA_DEVICE"] = os.environ.get("STRATA_DEVICE", "cpu")
    return environment


def connect(path):
    stream = socket.socket(socket.AF_UNIX)
    try:
        stream.connect(str(path))
    except OSError:
        stream.close()
        raise
    stream.settimeout(PATIENCE_SECONDS)
    return stream


class Connection(http.client.HTTPConnection):
    """To the socket at `path`, or else to `port` on loopback."""

    def __init__(self, path=None, port=None):
        super().__init__("strata" if path else "127.0.0.1", port, PATIENCE_SECONDS)
        self.socket_path = path

    def connect(self):
        if self.socket_path:
            self.sock = connect(self.socket_path)
        else:
            super().connect()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def read(cls, response):
        return cls(response.status, response.headers, response.read())

    def json(self):
        return json.loads(self.body.decode())  # Decoding is strict, so this checks the UTF-8 too.

    def ok(self):
        assert self.status == 200, self.body
        return self.json()

    def error(self, status):
        assert self.status == status, self.body
        error = self.json()["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return error

    def events(self):
        """The data of each server-sent event: parsed, but for a final "[DONE]"."""
        assert self.status == 200, self.body
        assert self.headers["Content-Type"] == "text/event-stream"
        *events, rest = self.body.decode().split("\n\n")
        assert rest == ""
        data = [event.removeprefix("data: ") for event in events if not event.startswith(":")]
        return [text if text == "[DONE]" else json.loads(text) for text in data]


class Notifications:
    """Receives what a daemon tells systemd."""

    def __init__(self, receiver, path):
        receiver.bind(str(path))
        receiver.settimeout(PATIENCE_SECONDS)
        self.env = {"NOTIFY_SOCKET": str(path)}
        self._unread = queue.SimpleQueue()
        # The kernel holds only a few messages, and then the daemon would wait.
        threading.Thread(target=self._read, args=[receiver], daemon=True).start()

    def _read(self, receiver):
        with contextlib.suppress(OSError):
            while message := receiver.recv(4096):
                self._unread.put(message.decode())

    def until(self, last):
        """Those before the next one that starts with `last`."""
        before = []
        while not (message := self._unread.get(timeout=PATIENCE_SECONDS)).startswith(last):
            before.append(message)
        return before


class Daemon:
    """One stratad process, with its socket, log and state in `folder`. `launcher` execs it."""

    def __init__(
        self, folder, model, *flags, socket_path=None, env=None, stderr=None, cpus=None, launcher=()
    ):
        self.folder = folder
        self.socket = socket_path or folder / "strata.sock"
        self.environment = private_environment(folder) | (env or {})
        self.log_path = folder / "stratad.log"
        command = [*launcher, STRATAD, "--model", model, "--socket", self.socket, *flags]
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stderr=stderr or log,
                preexec_fn=cpus and (lambda: os.sched_setaffinity(0, cpus)),
            )

    def log(self):
        return self.log_path.read_text()

    def port(self):
        """The one that the kernel chose for `--listen 127.0.0.1:0`."""
        return int(re.search(r"listening on http://127\.0\.0\.1:(\d+)", self.log())[1])

    def health(self):
        """The status of /health, or None before the daemon listens."""
        assert self.process.poll() is None, f"stratad has exited:\n{self.log()}"
        try:
            return self.request("GET", "/health").status
        except (FileNotFoundError, ConnectionError):
            return None

    def wait_until_ready(self):
        wait_for(lambda: self.health() == 200 or self.process.poll() is not None, "the model to load")
        assert self.process.poll() is None, self.log()
        return self

    def wait_for_exit(self):
        return self.process.wait(PATIENCE_SECONDS)

    def failure(self):
        """The one message of a daemon that fails to start."""
        assert self.wait_for_exit() == 1, self.log()
        errors = [line for line in self.log().splitlines() if line.startswith("error: ")]
        assert len(errors) == 1, self.log()
        return errors[0]

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(how)
        try:
            return self.wait_for_exit()
        finally:
            self.process.kill()

    def kill(self):
        self.stop(signal.SIGKILL)
        self.process.returncode = 0  # Or the fixture would report a crash.

    def begin(self, method, path, body=None, headers=None, tcp=False):
        """Sends a request, and returns the connection without waiting for the response."""
        connection = Connection(port=self.port()) if tcp else Connection(self.socket)
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        connection.request(method, path, data, headers or {})
        return connection

    def request(self, method, path, body=None):
        with self.begin(method, path, body) as connection:
            return Reply.read(connection.getresponse())

    def get(self, path):
        return self.request("GET", path).ok()

    def post(self, path, body):
        return self.request("POST", path, body).ok()

    def stream(self, path, body):
        """The chunks of a stream that ends well."""
        *chunks, last = self.request("POST", path, body | {"stream": True}).events()
        assert last == "[DONE]"
        return chunks

    def status(self):
        return self.get("/control/status")

    def setting(self, name):
        """Its value and origin."""
        setting = self.get("/control/settings")["settings"][name]
        return setting["value"], setting["origin"]

    def begin_running(self, body):
        """Begins a completion, and returns its connection once it has generated something."""
        connection = self.begin("POST", "/v1/completions", body)
        wait_for(lambda: (self.status()["running"] or {}).get("generated_tokens"), "the request to start")
        return connection

    def tokenize(self, text):
        return self.post("/tokenize", {"content": text})["tokens"]

    def complete(self, prompt, **fields):
        """The one choice of a completion, with its token ids."""
        body = {"prompt": prompt, "return_token_ids": True} | fields
        return self.post("/v1/completions", body)["choices"][0]
