"""The token streams that every engine is given, and what is timed on them."""

from dataclasses import dataclass

CONTEXT = 8192
PROMPT_TOKENS = 4096
DECODE_TOKENS = 512
FIRST_ID = 1000  # past the bytes that open the vocabulary
PLAIN_IDS = 248000  # The tags come after these, so longer texts start over.


@dataclass(frozen=True)
class Job:
    """A prompt of consecutive ids, and the reply that counts on from there."""

    first: int
    prompt_tokens: int
    reply_tokens: int

    @classmethod
    def numbered(cls, number: int) -> "Job":
        """The method's runs, which share no ids. Number 0 is the warm-up."""
        return cls(FIRST_ID + number * (PROMPT_TOKENS + DECODE_TOKENS), PROMPT_TOKENS, DECODE_TOKENS)

    @property
    def prompt(self) -> list[int]:
        return [(self.first + at) % PLAIN_IDS for at in range(self.prompt_tokens)]

    @property
    def reply(self) -> list[int]:
        return [(self.first + self.prompt_tokens + at) % PLAIN_IDS for at in range(self.reply_tokens)]


@dataclass
class Timing:
    """In seconds of `time.monotonic`, which all processes share."""

    prompt_tokens: int
    sent: float
    arrivals: list[float]  # of the reply's tokens
    cached_tokens: int = 0

    @property
    def prefill_rate(self) -> float:
        return self.prompt_tokens / (self.arrivals[0] - self.sent)

    @property
    def decode_rate(self) -> float:
        return (len(self.arrivals) - 1) / (self.arrivals[-1] - self.arrivals[0])
