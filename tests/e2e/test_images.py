"""Images, from a request in any dialect to the logits, and through the prompt cache."""

import array
import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from ctl_harness import refusal, stratactl
from dialects import CHAT, DIALECTS, MESSAGES, RESPONSES, Turn
from gguf_edit import Gguf
from harness import ENDLESS, wait_for
from models import THINKING_TEMPLATE
from pictures import MMPROJ, PICTURES, content, image, in_base64, png
from test_prompt_cache import ON_CPU
from test_reference import LARGEST, REFERENCE

FAMILIES = ["qwen4exp", "qwen35moe", "qwen35"]
WIDE, TALL = png(256, 128, seed=1), png(96, 320, seed=2)
WIDE_TOKENS, TALL_TOKENS = 8 * 4 + 2, 3 * 10 + 2  # with their two markers
TWIN = png(256, 128, seed=3)
LOOK = [("user", "Look."), Turn("I will.", calls=[("look", "{}")])]


@pytest.fixture(scope="module")
def model(models):
    return models.seeded("--images", "--draft", "--template", THINKING_TEMPLATE, "--context", 200_000)


@pytest.fixture(scope="module")
def seer(start_shared_daemon, model):
    return start_shared_daemon(model, "--mmproj", MMPROJ, "--context", 8192)


@pytest.fixture
def start(start_daemon, model):
    return lambda *flags: start_daemon(model, "--mmproj", MMPROJ, *flags)


def length(daemon, dialect, history, **fields):
    return dialect.whole(daemon, history, max_tokens=1, **fields).prompt_tokens


def first_logprob(choices):
    return choices[0]["logprobs"]["content"][0]["top_logprobs"][0]["logprob"]


def scored(daemon, history, **fields):
    """The cached tokens, and the reply with its log-probabilities."""
    fields = {"max_tokens": 4, "logprobs": True, "top_logprobs": 2, "ignore_eos": True} | fields
    reply = daemon.post(CHAT.path, CHAT.body(history, **fields))
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["choices"]


def asked(*parts):
    return [("user", content(CHAT, *parts))]


def encoded(daemon):
    return daemon.status()["prompt_cache"]["images_encoded"]


def with_image_tokens(family, path):
    """The reference model, with the names that tests/interop/reference_images.py leaves out."""
    file = Gguf(REFERENCE / family / "model.gguf")
    tokens = file.texts("tokenizer.ggml.tokens")
    merges = [merge for merge in file.texts("tokenizer.ggml.merges") if merge.replace(" ", "") != tokens[316]]
    tokens[316], tokens[318:] = "<|vision_start|>", ["<|image_pad|>", "<|vision_end|>"]
    file.set({"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.merges": merges})
    types = file.keys["tokenizer.ggml.token_type"]
    file.keys["tokenizer.ggml.token_type"] = types[:-16] + 4 * (3).to_bytes(4, "little")
    return file.set({"tokenizer.chat_template": "{% for m in messages %}{{ m.content }}{% endfor %}"}).write(
        path
    )


def assert_agrees_on_images(start_daemon, folder, family, mmproj):
    case = mmproj.parent / family
    prompt = json.loads((case / "prompt.json").read_text())
    wide, tall = ((case / picture["file"]).read_bytes() for picture in prompt["images"])
    first, second, third = prompt["texts"]
    daemon = start_daemon(with_image_tokens(family, folder / "model.gguf"), "--mmproj", mmproj)
    body = CHAT.body(asked(first, wide, second, tall, third), max_tokens=1, logprobs=True, top_logprobs=20)
    reply = daemon.post(CHAT.path, body)
    assert reply["usage"]["prompt_tokens"] == len(prompt["tokens"])

    logits = array.array("f", (case / "logits.f32").read_bytes())[-320:]
    total = math.log(sum(map(math.exp, logits)))
    found = [entry["logprob"] for entry in reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]]
    assert found == pytest.approx([logit - total for logit in sorted(logits, reverse=True)[:20]], abs=LARGEST)


@pytest.mark.parametrize("family", FAMILIES)
def test_two_pictures_and_text_give_transformers_probabilities(start_daemon, folder, family):
    assert_agrees_on_images(start_daemon, folder, family, MMPROJ)


@pytest.mark.parametrize("dialect", DIALECTS, ids=repr)
@pytest.mark.parametrize("history", [[], LOOK], ids=["question", "result"])
def test_every_dialect_gives_the_model_the_same_images(seer, dialect, history):
    role = "tool" if history else "user"
    with_images = [*history, (role, content(dialect, "One ", WIDE, " two ", TALL, "?"))]
    expected = length(seer, dialect, [*history, (role, "One  two ?")]) + WIDE_TOKENS + TALL_TOKENS
    reply = dialect.ask(seer, with_images, max_tokens=8)
    assert reply.prompt_tokens == expected
    assert reply == CHAT.whole(
        seer, [*history, (role, content(CHAT, "One ", WIDE, " two ", TALL, "?"))], max_tokens=8
    )
    if counter := {MESSAGES: "/v1/messages/count_tokens", RESPONSES: "/v1/responses/input_tokens"}.get(
        dialect
    ):
        assert seer.post(counter, dialect.body(with_images))["input_tokens"] == expected


def test_ollamas_images_stand_before_the_text(seer):
    expected = scored(seer, asked(WIDE, TALL, "Which?"), max_tokens=1)[1][0]["logprobs"]["content"][0][
        "logprob"
    ]
    common = {"stream": False, "logprobs": True, "options": {"temperature": 0, "num_predict": 1}}
    images = [in_base64(WIDE), in_base64(TALL)]
    for path, fields in (
        ("/api/chat", {"messages": [{"role": "user", "content": "Which?", "images": images}]}),
        ("/api/generate", {"prompt": "Which?", "images": images}),
    ):
        assert seer.post(path, common | fields)["logprobs"][0]["logprob"] == expected
    assert seer.post("/api/generate", common | {"images": images})["prompt_eval_count"] > WIDE_TOKENS
    raw = seer.request("POST", "/api/generate", {"prompt": "Hi", "images": images, "raw": True})
    assert (raw.status, raw.json()["error"].split()[0]) == (400, "images")
    assert "vision" in seer.post("/api/show", {"model": "any"})["capabilities"]


def test_results_take_their_images_along_into_the_order_of_the_calls(seer):
    calls = [("user", "Look."), Turn(calls=[("look", "{}"), ("look", "{}")])]
    body = CHAT.body([*calls, ("tool", content(CHAT, WIDE)), ("tool", content(CHAT, TALL))])
    in_order = scored(seer, [], messages=body["messages"])[1]
    body["messages"][-2:] = body["messages"][:-3:-1]
    assert scored(seer, [], messages=body["messages"])[1] == in_order


def test_the_bytes_tell_the_format_whatever_the_media_type(seer):
    files = [path.read_bytes() for path in sorted(PICTURES.iterdir()) if path.suffix != ".json"]
    assert length(seer, CHAT, asked(*files)) >= length(seer, CHAT, "") + 6 * len(files)


def test_base64_may_be_wrapped_unpadded_or_safe_for_urls(seer):
    file = WIDE + bytes((1 - len(WIDE)) % 3)
    text, expected = in_base64(file), scored(seer, asked(file))[1]
    wrapped = "\r\n".join(text[at : at + 76] for at in range(0, len(text), 76)) + "\n"
    for spelling in (wrapped, text.rstrip("="), text.replace("+", "-").replace("/", "_")):
        for url in (spelling, "data:;base64," + spelling):
            assert scored(seer, [("user", [{"type": "image_url", "image_url": url}])])[1] == expected


def test_a_large_picture_is_scaled_down_and_further_for_low_detail(seer):
    def tokens(**fields):
        body = RESPONSES.body([("user", [image(RESPONSES, png(3000, 2000), **fields)])])
        return seer.post("/v1/responses/input_tokens", body)["input_tokens"] - length(seer, RESPONSES, "") - 2

    assert (tokens(), tokens(detail="high"), tokens(detail="low")) == (78 * 52, 78 * 52, 19 * 13)


def test_images_are_numbered_if_the_templates_variable_asks(seer):
    numbered = scored(seer, asked(WIDE, TALL), chat_template_kwargs={"add_vision_id": True})[1]
    assert numbered == scored(seer, asked("Picture 1: ", WIDE, "Picture 2: ", TALL))[1]


def test_the_placeholders_name_in_a_message_is_text(seer):
    assert length(seer, CHAT, asked(WIDE, "<|image_pad|>")) == length(seer, CHAT, asked(WIDE)) + 13


BAD = [
    (b"GIF89a" + bytes(20), "its format is GIF"),
    (png(64, 64, rows=9), "a broken PNG file"),
    ((PICTURES / "baseline.jpg").read_bytes()[:-40], "a broken JPEG file"),
    (png(9000, 9000, rows=1), "9000x9000 pixels, and the limit is 67108864"),
    (png(1005, 5), "at most 200 times"),
    (b"", "it is empty"),
    ("https://example.invalid/a.png", "the daemon fetches no URL"),
    ("file:///a.png", "the daemon fetches no URL"),
]


@pytest.mark.parametrize("dialect", DIALECTS, ids=repr)
@pytest.mark.parametrize(("file", "cause"), BAD, ids=range(len(BAD)))
def test_a_bad_image_is_refused_in_a_question_and_is_a_note_elsewhere(seer, dialect, file, cause):
    part = image(dialect, file)
    message = dialect.refusal(seer, [("user", [part])], stream=True)
    start, reason = message.split(": ", 1)
    assert start == f"Could not process image at {dialect.history_field}[0].content[0]"
    assert cause in reason
    note = f"[An attachment ({part['type']}) is left out: {reason}.]"
    assert length(seer, dialect, [*LOOK, ("tool", [part])]) == length(seer, dialect, [*LOOK, ("tool", note)])


def test_what_else_is_refused(seer):
    for url, cause in (
        ("data:image/png;base64,a*b", "not base64"),
        ("data:image/png,abc", "data:TYPE;base64,"),
    ):
        assert cause in CHAT.refusal(seer, [("user", [image(CHAT, url)])])
    assert "auto, low, high" in CHAT.refusal(seer, [("user", [image(CHAT, WIDE, detail="fine")])])
    assert "stores no file" in RESPONSES.refusal(seer, [("user", [{"type": "input_image", "file_id": "f"}])])
    for role in ("system", "assistant"):
        assert "only text can stand there" in CHAT.refusal(
            seer, [(role, content(CHAT, WIDE)), ("user", "Hi")]
        )
    assert "at most 1000 images" in CHAT.refusal(seer, asked(*[png(1, 1)] * 1001))
    assert "prompt is too long" in MESSAGES.refusal(
        seer, [("user", content(MESSAGES, *[png(2048, 2048)] * 2))]
    )
    torn = [image(CHAT, png(8192, 8192, seed, rows=1)) for seed in range(17)]
    assert "pixels in all" in CHAT.refusal(seer, [*LOOK, ("tool", torn)])


def test_the_cache_tells_images_apart_and_resumes_after_one(start):
    daemon = start()
    question = asked("A long preamble. " * 4, WIDE, "What?")
    first = scored(daemon, question)
    past_the_image, again = scored(daemon, question)
    assert again == first[1]

    twin = asked("A long preamble. " * 4, TWIN, "What?")
    cached, other = scored(daemon, twin)
    assert cached < past_the_image - WIDE_TOKENS
    assert other != first[1]
    assert encoded(daemon) == 2
    afresh = scored(daemon, twin, cache_prompt=False)[1]
    if ON_CPU:
        assert other == afresh
    else:
        assert first_logprob(other) == pytest.approx(first_logprob(afresh), abs=LARGEST)
    assert encoded(daemon) == 3


def test_an_image_is_not_encoded_again_though_the_prompt_parts_before_it(start):
    daemon = start()
    task = [*LOOK, ("tool", content(CHAT, WIDE))]
    scored(daemon, task)
    later = [("system", "Another start."), *task, Turn("Hm.", "A leaf."), *asked(TALL, "And this?")]
    cached, reply = scored(daemon, later)
    assert (cached, encoded(daemon)) == (0, 2)
    scored(daemon, later, cache_salt="someone else")
    assert encoded(daemon) == 4

    daemon.post("/control/set", {"prompt-cache": "0"})
    assert daemon.status()["prompt_cache"]["bytes"] == 0
    assert scored(daemon, later)[1] == reply
    assert encoded(daemon) == 6


def test_a_conversation_with_an_image_outlasts_a_restart_but_not_another_tower(start_daemon, model, folder):
    tower = shutil.copy(MMPROJ, folder / "mmproj.gguf")

    def after_a_start(*files):
        daemon = start_daemon(model, "--mmproj", tower, "--state-dir", folder, "--prompt-cache-disk", "1GiB")
        replies = [(*scored(daemon, asked(file, "What?")), encoded(daemon)) for file in files]
        assert daemon.stop() == 0
        return replies

    ((_, expected, _),) = after_a_start(WIDE)
    same, twin = after_a_start(WIDE, TWIN)
    assert (same[0] > twin[0] + WIDE_TOKENS, *same[1:]) == (True, expected, 0)
    assert (twin[1] != expected, twin[2]) == (True, 1)
    Gguf(MMPROJ).set({"clip.vision.attention.layer_norm_epsilon": 0.1}).write(tower)
    assert after_a_start(WIDE)[0][0] == 0


def test_neither_drafts_nor_neighbours_change_a_bit(start):
    def ask(daemon, number):
        question = asked("x" * number, png(64 + 32 * number, 160, number), "and", WIDE, "?")
        return scored(daemon, question, max_tokens=24, logit_bias={"97": 100, "98": 100}, cache_prompt=False)

    alone = start("--spec", 0, "--prefill-chunk", 64, "--context", 512)
    together = start("--spec", 7, "--spec-min-p", 0, "--prefill-chunk", 64, "--context", 200_000)
    expected = [ask(alone, number) for number in range(5)]
    assert ask(together, 0) == expected[0]
    assert together.status()["totals"]["drafted_tokens"] > 0
    with together.begin_running(ENDLESS), ThreadPoolExecutor(5) as clients:
        assert list(clients.map(lambda number: ask(together, number), range(5))) == expected


def test_a_request_that_is_cancelled_in_the_tower_holds_up_no_other(start):
    daemon = start()
    expected = scored(daemon, asked(WIDE), cache_prompt=False)
    large = asked(*(png(2048, 2048, seed) for seed in range(3)))
    with daemon.begin("POST", CHAT.path, CHAT.body(large)):
        wait_for(lambda: daemon.status()["running"], "the request to start")
    wait_for(lambda: daemon.status()["totals"]["cancelled"], "the cancellation")
    assert scored(daemon, asked(WIDE), cache_prompt=False) == expected


def test_a_tower_beside_the_model_is_used_unless_it_is_off_or_does_not_suit(start_daemon, model, folder):
    (folder / "a/b").mkdir(parents=True)
    shutil.copy(model, folder / "a/b/m-Q8_0.gguf")
    tower = shutil.copy(MMPROJ, folder / "a/b/mmproj-F16.gguf")
    (folder / "a/b/mmproj-Q8_0.gguf").write_text("Not chosen.")
    daemon = start_daemon("a/b", "--models-dir", folder, "--context", 512)
    assert daemon.status()["model"]["images"]
    assert "vision tower" in [use["name"] for use in daemon.status()["backend"]["ram"]]
    expected = scored(daemon, asked(WIDE))
    daemon.post("/control/unload", {})
    assert scored(daemon, asked(WIDE)) == expected

    off = start_daemon("a/b", "--models-dir", folder, "--mmproj", "off")
    assert "no vision tower" in CHAT.refusal(off, asked(WIDE))
    assert "vision" not in off.post("/api/show", {"model": "any"})["capabilities"]
    Gguf(MMPROJ).set({"clip.vision.projection_dim": 128}).write(tower)
    unsuited = start_daemon("a/b", "--models-dir", folder)
    assert "its vectors have 128 values, not 64" in unsuited.log()
    assert not unsuited.status()["model"]["images"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"general.architecture": "llama"}, "its architecture is 'llama', not 'clip'"),
        ({"clip.projector_type": "gemma3"}, "its projector is 'gemma3'"),
        ({"clip.vision.is_deepstack_layers": True}, "deepstack"),
        ({"clip.use_gelu": False}, "use_gelu"),
        ({"clip.vision.block_count": 1}, "v.blk.1."),
        ({"clip.vision.feed_forward_length": 96}, "v.blk.0.ffn_up.weight has the shape"),
        ({"clip.vision.image_std": 0.0}, "image_std"),
    ],
)
def test_a_named_tower_that_does_not_suit_ends_the_start(start_daemon, model, folder, keys, cause):
    tower = Gguf(MMPROJ).set(keys).write(folder / "odd.gguf")
    message = start_daemon(model, "--mmproj", tower, wait=False).failure()
    assert message.startswith("error: mmproj: ")
    assert cause in message


def test_so_does_a_model_that_cannot_take_it(start_daemon, models):
    for model, cause in (
        (models.seeded(architecture="qwen3moe"), "no images with the architecture qwen3moe"),
        (REFERENCE / "qwen35/model.gguf", "the tokenizer lacks the control tokens"),
    ):
        assert cause in start_daemon(model, "--mmproj", MMPROJ, wait=False).failure()


def test_stratactl_sends_files_before_the_question(seer, folder):
    (folder / "a.png").write_bytes(WIDE)
    (folder / "b").write_bytes(TALL)
    (folder / "c.png").write_text("GIF89a")
    chat = ["chat", "--socket", seer.socket, "--temperature", 0, "--max-tokens", 8, "--json"]
    reply = json.loads(
        stratactl(*chat, "--image", "a.png", "--image", "b", "Which", "one?", cwd=folder).stdout
    )
    assert (
        reply["choices"]
        == seer.post(CHAT.path, CHAT.body(asked(WIDE, TALL, "Which one?"), max_tokens=8))["choices"]
    )
    for name, cause in (("c.png", "its format is GIF"), ("none", "No such file"), (".", "Is a directory")):
        assert f"cannot use the image {name}: {cause}" in refusal(*chat, "--image", name, "Hi", cwd=folder)
