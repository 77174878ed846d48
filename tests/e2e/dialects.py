"""Speaks the three chat dialects in the same terms, and checks the form of every stream that it reads."""

import itertools
import json
from dataclasses import dataclass, field


@dataclass
class Turn:
    """A reply of the assistant's. A call is a name and the JSON text of its arguments."""

    reasoning: str = ""
    answer: str = ""
    calls: list = field(default_factory=list)
    cut: bool = False
    prompt_tokens: int = field(default=0, compare=False)
    cached_tokens: int = field(default=0, compare=False)

    def arguments(self):
        return [(name, json.loads(text)) for name, text in self.calls]


def named_events(reply):
    assert (reply.status, reply.headers["Content-Type"]) == (200, "text/event-stream"), reply.body
    *texts, rest = reply.body.decode().split("\n\n")
    assert rest == ""
    events = []
    for text in texts:
        name, data = text.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events


class Dialect:
    """A history is a list of Turns and (role, text). The role "tool" answers the oldest open call."""

    def __repr__(self):
        return type(self).__name__

    def body(self, history="Hi", tools=None, choice=None, schema=None, **fields):
        """`tools` maps names to schemas. `choice` is auto, none, required or a tool's name."""
        items, call_ids, result_ids = [], map(str, itertools.count()), map(str, itertools.count())
        for entry in [("user", history)] if isinstance(history, str) else history:
            if isinstance(entry, Turn):
                items += self.turn(entry, [(next(call_ids), *call) for call in entry.calls])
            elif entry[0] == "tool":
                items.append(self.result(next(result_ids), entry[1]))
            else:
                items.append({"role": entry[0], "content": entry[1]})
        body = {self.history_field: items, "temperature": 0} | self.defaults
        if tools:
            body["tools"] = [self.tool(name, parameters) for name, parameters in tools.items()]
        if choice:
            body["tool_choice"] = self.choice(choice)
        if schema:
            body |= self.format(schema)
        return body | {self.names.get(name, name): value for name, value in fields.items()}

    def whole(self, daemon, *arguments, **fields):
        return self.read_whole(daemon.post(self.path, self.body(*arguments, **fields)))

    def streamed(self, daemon, *arguments, **fields):
        return self.read_stream(
            daemon.request("POST", self.path, self.body(*arguments, stream=True, **fields))
        )

    def ask(self, daemon, *arguments, **fields):
        """The reply, which must be the same whole as streamed."""
        whole, streamed = (
            self.whole(daemon, *arguments, **fields),
            self.streamed(daemon, *arguments, **fields),
        )
        assert self.as_whole(streamed) == whole
        assert streamed.prompt_tokens == whole.prompt_tokens
        streamed.cached_tokens = whole.cached_tokens
        return streamed

    def as_whole(self, streamed):
        return streamed

    def refusal(self, daemon, *arguments, **fields):
        return self.error(daemon.request("POST", self.path, self.body(*arguments, **fields)), 400)

    def error(self, reply, status):
        return reply.error(status)["message"]


class Chat(Dialect):
    path, history_field, keep_alive = "/v1/chat/completions", "messages", b": keep-alive"

    def __init__(self):
        self.defaults, self.names = {"stream_options": {"include_usage": True}}, {}

    def turn(self, turn, calls):
        calls = [{"id": id_, "function": {"name": name, "arguments": text}} for id_, name, text in calls]
        return [
            {
                "role": "assistant",
                "content": turn.answer,
                "reasoning_content": turn.reasoning,
                "tool_calls": calls,
            }
        ]

    def result(self, call_id, text):
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def tool(self, name, parameters):
        return {"type": "function", "function": {"name": name, "description": "", "parameters": parameters}}

    def choice(self, choice):
        return (
            choice
            if choice in ("auto", "none", "required")
            else {"type": "function", "function": {"name": choice}}
        )

    def format(self, schema):
        return {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}}

    def read_whole(self, body):
        (choice,) = body["choices"]
        message, usage = choice["message"], body["usage"]
        calls = [
            (call["function"]["name"], call["function"]["arguments"])
            for call in message.get("tool_calls", [])
        ]
        assert choice["finish_reason"] in ("length", "tool_calls" if calls else "stop")
        text = message.get("reasoning_content", ""), message["content"] or ""
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        return Turn(*text, calls, choice["finish_reason"] == "length", usage["prompt_tokens"], cached)

    def read_stream(self, reply):
        *chunks, last, done = reply.events()
        assert done == "[DONE]"
        message = {"reasoning_content": "", "content": "", "tool_calls": []}
        for chunk in chunks:
            delta = chunk["choices"][0]["delta"]
            for part in ("reasoning_content", "content"):
                message[part] += delta.get(part, "")
            for call in delta.get("tool_calls", []):
                starts = call["index"] == len(message["tool_calls"])
                assert starts == ("id" in call) == ("name" in call["function"])
                if starts:
                    message["tool_calls"].append(call)
                else:
                    message["tool_calls"][call["index"]]["function"]["arguments"] += call["function"][
                        "arguments"
                    ]
        return self.read_whole(last | {"choices": [chunks[-1]["choices"][0] | {"message": message}]})


class Messages(Dialect):
    path, history_field, keep_alive = "/v1/messages?beta=true", "messages", b"event: ping"

    def __init__(self):
        self.defaults = {"max_tokens": 64000, "thinking": {"type": "adaptive"}}
        self.names = {"stop": "stop_sequences"}

    def turn(self, turn, calls):
        blocks = [{"type": "thinking", "thinking": turn.reasoning}, {"type": "text", "text": turn.answer}]
        for id_, name, text in calls:
            blocks.append({"type": "tool_use", "id": id_, "name": name, "input": self.input_of(text)})
        return [{"role": "assistant", "content": blocks}]

    def result(self, call_id, text):
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}]}

    def tool(self, name, parameters):
        return {"name": name, "input_schema": parameters}

    def choice(self, choice):
        types = {"auto": "auto", "none": "none", "required": "any"}
        return {"type": types[choice]} if choice in types else {"type": "tool", "name": choice}

    def format(self, schema):
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}

    @staticmethod
    def input_of(text):
        """A call that was cut has an empty input."""
        try:
            return json.loads(text)
        except ValueError:
            return {}

    def as_whole(self, streamed):
        calls = [(name, json.dumps(self.input_of(text))) for name, text in streamed.calls]
        return Turn(streamed.reasoning, streamed.answer, calls, streamed.cut)

    def read_whole(self, body):
        blocks, usage = body["content"], body["usage"]
        text = ["".join(block.get(part, "") for block in blocks) for part in ("thinking", "text")]
        calls = [
            (block["name"], block.get("partial_json", json.dumps(block["input"])))
            for block in blocks
            if block["type"] == "tool_use"
        ]
        assert body["stop_reason"] in ("max_tokens", "stop_sequence", "tool_use" if calls else "end_turn")
        cached = usage["cache_read_input_tokens"]
        return Turn(*text, calls, body["stop_reason"] == "max_tokens", usage["input_tokens"] + cached, cached)

    def read_stream(self, reply):
        start, *events, last, stop = [event for event in named_events(reply) if event["type"] != "ping"]
        assert (start["type"], last["type"], stop["type"]) == (
            "message_start",
            "message_delta",
            "message_stop",
        )
        blocks, closed = [], 0
        for event in events:
            assert event["index"] == closed
            if event["type"] == "content_block_start":
                blocks.append(event["content_block"] | {"partial_json": ""})
            elif event["type"] == "content_block_stop":
                closed += 1
            else:
                (part,) = set(event["delta"]) - {"type"}
                blocks[closed][part] += event["delta"][part]
        assert closed == len(blocks)
        return self.read_whole(last["delta"] | {"content": blocks, "usage": last["usage"]})

    def error(self, reply, status):
        assert reply.status == status, reply.body
        body = reply.json()
        assert (body["type"], set(body["error"])) == ("error", {"type", "message"})
        return body["error"]["message"]


class Responses(Dialect):
    path, history_field, keep_alive = "/v1/responses", "input", b"event: response.in_progress"

    def __init__(self):
        self.defaults, self.names = {}, {"max_tokens": "max_output_tokens"}

    def turn(self, turn, calls):
        return [
            {
                "type": "reasoning",
                "summary": [],
                "content": [{"type": "reasoning_text", "text": turn.reasoning}],
            },
            {"role": "assistant", "content": [{"type": "output_text", "text": turn.answer}]},
            *(
                {"type": "function_call", "call_id": id_, "name": name, "arguments": text}
                for id_, name, text in calls
            ),
        ]

    def result(self, call_id, text):
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def tool(self, name, parameters):
        return {"type": "function", "name": name, "parameters": parameters}

    def choice(self, choice):
        return choice if choice in ("auto", "none", "required") else {"type": "function", "name": choice}

    def format(self, schema):
        return {"text": {"format": {"type": "json_schema", "name": "n", "schema": schema}}}

    def read_whole(self, body):
        items, usage = body["output"], body["usage"]
        assert usage["total_tokens"] == usage["input_tokens"] + usage["output_tokens"]
        text = [
            "".join(item["content"][0]["text"] for item in items if item["type"] == kind)
            for kind in ("reasoning", "message")
        ]
        calls = [(item["name"], item["arguments"]) for item in items if item["type"] == "function_call"]
        cached = usage["input_tokens_details"]["cached_tokens"]
        return Turn(*text, calls, body["status"] == "incomplete", usage["input_tokens"], cached)

    def read_stream(self, reply):
        events = named_events(reply)
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        response = events[-1]["response"]
        assert (events[0]["type"], events[-1]["type"]) == (
            "response.created",
            f"response.{response['status']}",
        )
        assert [e["item"] for e in events if e["type"] == "response.output_item.done"] == response["output"]
        for item in response["output"]:
            text = "".join(event.get("delta", "") for event in events if event.get("item_id") == item["id"])
            assert text == (
                item["content"][0]["text"] if "content" in item else item.get("arguments", item.get("input"))
            )
        return self.read_whole(response)


DIALECTS = CHAT, MESSAGES, RESPONSES = Chat(), Messages(), Responses()


def tagged_call(name, **values):
    """The pieces of a call in Qwen's XML form."""
    parameters = [f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items()]
    return ["<tool_call>", f"\n<function={name}>\n", *parameters, "</function>\n", "</tool_call>"]


def object_of(**types):
    """A schema with these required properties, each given as a type's name or as a schema."""
    properties = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in types.items()}
    return {
        "type": "object",
        "properties": properties,
        "required": list(types),
        "additionalProperties": False,
    }
