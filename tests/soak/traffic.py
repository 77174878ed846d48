"""What the soak's clients do. Each action is one request, checks its reply and returns how it ended."""

import itertools

from dialects import CHAT, DIALECTS, Turn

CHOICE = {"type": "object", "properties": {"side": {"enum": ["left", "right"]}}, "required": ["side"]}
FOLLOW_UP = [("system", "Be brief."), ("user", "Name a colour."), Turn(answer="Red."), ("user", "Another?")]
QUESTIONS = {
    "short": {"history": "Hi", "max_tokens": 8},
    "repetitive": {"history": "a b c d " * 6, "max_tokens": 16},
    "follow-up": {"history": FOLLOW_UP, "max_tokens": 6},
    "schema": {"history": "Which side?", "schema": CHOICE, "max_tokens": 32},
    "tool": {"history": "Turn.", "tools": {"turn": CHOICE}, "choice": "required", "max_tokens": 72},
}

BAD_REQUESTS = [
    (CHAT.path, b'{"messages": [', 400),
    (CHAT.path, CHAT.body(temperature=-1), 400),
    (CHAT.path, CHAT.body(schema={"not": {}}), 400),
    (CHAT.path, CHAT.body(choice="required"), 400),
    ("/v1/messages", {"messages": 7}, 400),
    ("/v1/responses", {"input": "Hi", "previous_response_id": "x"}, 400),
    ("/v1/completions", {"prompt": [1 << 30]}, 400),
    ("/v1/nothing", {}, 404),
]

# None of these may change an answer.
SETTINGS = {
    "prompt-cache": ["off", "4MiB", "64MiB", "512MiB"],
    "pool-workers": ["0", "1", "auto"],
    "expert-cache": ["0", "4", "auto"],
    "pcie-frac": ["0", "0.5", "1", "auto"],
    "adapt-every": ["0", "1", "4"],
    "adapt-overlap": ["on", "off"],
    "spec": ["0", "1", "3", "7"],
}


class Traffic:
    def __init__(self, daemon):
        """Learns the greedy answers, one at a time and without the prompt cache."""
        self.daemon = daemon
        status = daemon.status()
        self.too_long = ("/v1/completions", {"prompt": [7] * (status["model"]["context"] + 1)}, 400)
        # On a GPU, resuming a prompt can change the last bits, and so a greedy answer.
        self.cache_is_exact = status["backend"]["device"] == "cpu"
        self.answers = {
            (dialect, name): dialect.streamed(daemon, **QUESTIONS[name], cache_prompt=False)
            for dialect, name in itertools.product(DIALECTS, QUESTIONS)
        }
        self.completion = daemon.complete("Once", temperature=0, cache_prompt=False)["token_ids"]

    def any_request(self, random):
        actions = {self.ask: 50, self.complete: 10, self.sample: 15, self.cancel: 15, self.err: 10}
        return random.choices(list(actions), actions.values())[0](random)

    def ask(self, random):
        """Tools come seldom, since they make a prompt ten times as long."""
        dialect = random.choice(DIALECTS)
        (name,) = random.choices(list(QUESTIONS), [1 if name == "tool" else 4 for name in QUESTIONS])
        cached = random.random() < (0.95 if self.cache_is_exact else 0.5)
        known = self.answers[dialect, name]
        if random.random() < 0.5:
            turn = dialect.streamed(self.daemon, **QUESTIONS[name], cache_prompt=cached)
        else:
            turn = dialect.whole(self.daemon, **QUESTIONS[name], cache_prompt=cached)
            known = dialect.as_whole(known)
        if cached and not self.cache_is_exact:
            return "answered"
        assert turn == known, f"{dialect} answered the {name} question with {turn}, not {known}"
        return "answered as known"

    def complete(self, _random):
        tokens = self.daemon.complete("Once", temperature=0, cache_prompt=False)["token_ids"]
        assert tokens == self.completion, f"the completion is {tokens}, not {self.completion}"
        return "answered as known"

    def sample(self, random):
        """A new conversation, which takes room in the prompt cache."""
        dialect = random.choice(DIALECTS)
        read = random.choice([dialect.whole, dialect.streamed])
        read(self.daemon, random.randbytes(8).hex(), temperature=1, max_tokens=4)
        return "answered"

    def cancel(self, random):
        """Leaves at once, or when the request is queued, or within the reply."""
        dialect, lines = random.choice(DIALECTS), random.choice([None, 0, 16])
        body = dialect.body(stream=lines is not None, max_tokens=100, ignore_eos=True)
        with self.daemon.begin("POST", dialect.path, body) as connection:
            if lines is None:
                return "abandoned"
            with connection.getresponse() as response:
                assert response.status == 200, response.read()
                for _ in range(lines):
                    response.readline()
        return "cancelled"

    def err(self, random):
        path, body, status = random.choice([*BAD_REQUESTS, self.too_long])
        reply = self.daemon.request("POST", path, body)
        assert reply.status == status and reply.json()["error"]["message"], reply
        return "refused"

    def change_settings(self, random):
        names = random.sample(list(SETTINGS), 2)
        self.daemon.post("/control/set", {name: random.choice(SETTINGS[name]) for name in names})
