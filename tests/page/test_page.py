"""The page, in Chromium and against the real daemon. STRATA_PICTURES may name a folder for screenshots."""

import os
import random
import re
import shutil

import pytest
from harness import PATIENCE_SECONDS, wait_for
from pictures import MMPROJ, PICTURES, png
from playwright.sync_api import expect, sync_playwright

LISTEN = ("--listen", "127.0.0.1:0", "--temperature", 0)
GIB = 1 << 30

ANSWER = [
    "Use a **generator**, so that only one line is in memory at a time:\n\n",
    "```python\ndef errors(path):\n    with open(path) as log:\n"
    '        yield from (line for line in log if "ERROR" in line)\n```\n\n',
    "| Approach | Memory | Passes |\n|---|---|--:|\n"
    "| `readlines()` | the whole file | any |\n| a generator | one line | 1 |\n\n",
    "1. It starts *at once*.\n2. It works on pipes too:\n   - see [the tutorial](https://example.invalid/a_(b))",
]
THOUGHT = "The file may not fit in memory."

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, the page breaks its own policy, or it asks another host."""
    with browser.new_context(viewport={"width": 1200, "height": 790}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on(
            "console",
            lambda line: re.search("Security Policy|Trusted", line.text) and faults.append(line.text),
        )
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield page
        assert faults == []


@pytest.fixture(scope="module")
def teacher(start_shared_daemon, models):
    return start_shared_daemon(models.scripted([THOUGHT, "</think>", *ANSWER], thinks=True), *LISTEN)


def visit(page, daemon):
    page.goto(f"http://127.0.0.1:{daemon.port()}/")
    expect(page.locator("#model option").first).to_be_attached()


def send(page, text):
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def ask(page, text):
    count = page.locator(".reply:not(.unanswered)").count()
    send(page, text)
    reply = page.locator(".reply:not(.unanswered)").nth(count)
    expect(reply.locator("footer")).to_contain_text("prompt of")
    expect(page.locator("#send")).to_have_text("Send")
    return reply


def picture(page, name):
    if folder := os.environ.get("STRATA_PICTURES"):
        page.screenshot(path=f"{folder}/{name}.png")


def test_a_conversation_outlasts_a_reload_until_a_new_chat(page, teacher):
    visit(page, teacher)
    ask(page, "Hi")
    visit(page, teacher)
    expect(page.locator(".question")).to_have_text("Hi")
    expect(page.locator(".reply strong")).to_have_text("generator")
    with page.expect_request("**/v1/chat/completions") as sent:
        ask(page, "More")
    contents = [message["content"] for message in sent.value.post_data_json["messages"]]
    assert contents == ["Hi", "".join(ANSWER), "More"]

    page.get_by_role("button", name="New chat").press("Enter")
    visit(page, teacher)
    expect(page.locator(".question")).to_have_count(0)


def test_a_chat_from_the_keyboard_alone(page, teacher):
    visit(page, teacher)
    picture(page, "empty")
    reply = ask(page, "Hi")
    expect(reply.locator("strong")).to_have_text("generator")
    expect(reply.locator("pre")).to_contain_text("def errors(path):")
    expect(reply.locator("td")).to_have_text(
        ["readlines()", "the whole file", "any", "a generator", "one line", "1"]
    )
    expect(reply.locator("ol > li > ul a")).to_have_attribute("href", "https://example.invalid/a_(b)")
    expect(reply.locator("footer")).to_contain_text("tokens/s")
    expect(page.locator("#step-total")).to_contain_text("ms")
    expect(page.locator("#ram")).to_contain_text("dense weights")
    picture(page, "cpu")

    expect(page.get_by_text(THOUGHT)).to_be_hidden()
    for _ in range(4):  # Past the link, the code and its button.
        page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_text(THOUGHT)).to_be_visible()

    page.focus("#question")
    page.keyboard.type("one")
    page.keyboard.press("Shift+Enter")
    with page.expect_request("**/v1/chat/completions") as sent:
        ask(page, "two")
    assert sent.value.post_data_json["messages"][1:] == [
        {"role": "assistant", "content": "".join(ANSWER), "reasoning_content": THOUGHT},
        {"role": "user", "content": "one\ntwo"},
    ]
    page.get_by_role("button", name="New chat").press("Enter")
    with page.expect_request("**/v1/chat/completions") as sent:
        ask(page, "Again")
    assert len(sent.value.post_data_json["messages"]) == 1


def test_a_models_text_stays_text(page, start_daemon, models):
    pieces = [
        "<script>document.title = 'x'</script>",
        " <img src=/x onerror=alert(1)>",
        " [a](javascript:alert(1))",
    ]
    visit(page, start_daemon(models.scripted([*pieces, " ![b](http://example.invalid/b.png)"]), *LISTEN))
    reply = ask(page, "<b>Hi</b>")
    expect(reply.locator(".answer")).to_have_text("".join(pieces) + " b")
    expect(page.locator("#turns").locator("script, img, b")).to_have_count(0)
    expect(reply.locator("a")).to_have_attribute("href", "http://example.invalid/b.png")


def test_any_markdown_gives_only_harmless_elements_and_loses_no_word(page, teacher):
    marks = re.split(" ", "* ** *** _ __ ~~ ` ``` > # - 1. | |-| --- [ ] ( ) ![ \\ <i> javascript: http://a/")
    marks += [" ", "  ", "\n", "\n", "\n\n", "\r", "\t", "\u2028", "W", "W", "W"]
    rng = random.Random(1)
    texts = ["".join(rng.choices(marks, k=rng.randrange(60))) for _ in range(20_000)]
    texts += [mark * 5000 for mark in (*marks, "- ", "> ", "*W ", "[W](")]
    visit(page, teacher)
    wrong = page.evaluate(
        """async (texts) => {
          const { markdown } = await import("/page/markdown.js");
          const known = "p,em,strong,del,code,pre,figure,figcaption,button,blockquote,ul,ol,li," +
            "table,tr,th,td,hr,h3,h4,h5,h6,a[href^='http://']";
          const words = (text) => text.split("W").length;
          return texts.filter((text) => {
            const root = document.createElement("div");
            for (const node of markdown(text)) root.append(node);
            const targets = [...root.querySelectorAll("a")].map((link) => link.title).join("");
            return root.querySelector(`:not(${known})`) || words(root.textContent + targets) < words(text);
          });
        }""",
        texts,
    )
    assert wrong == []


def test_escape_stops_the_reply_in_the_daemon_too(page, start_roomy):
    daemon = start_roomy(*LISTEN)
    page.route(
        "**/v1/chat/completions",
        lambda route: route.continue_(post_data=route.request.post_data_json | {"ignore_eos": True}),
    )
    visit(page, daemon)
    send(page, "Hi")
    expect(page.locator(".reply footer")).to_contain_text("tokens/s")
    expect(page.locator("#state")).to_have_text("working")
    page.keyboard.press("Escape")
    expect(page.locator(".reply footer")).to_contain_text("stopped")
    wait_for(lambda: daemon.status()["totals"]["cancelled"] == 1, "the cancellation")


def test_a_model_is_chosen_and_a_refused_question_is_handed_back(page, start_daemon, models, folder):
    for name in ("elm", "oak"):
        shutil.copy(models.scripted([f"I am {name}."]), folder / f"{name}.gguf")
    daemon = start_daemon("elm", "--models-dir", folder, "--context", 100, *LISTEN)
    visit(page, daemon)
    page.get_by_label("Model").press("ArrowDown")
    page.focus("#question")
    send(page, "long" * 25)
    expect(page.get_by_role("alert")).to_contain_text("maximum context length is 100")
    expect(page.locator("#question")).to_have_value("long" * 25)
    picture(page, "refused")
    page.fill("#question", "")
    expect(ask(page, "Who?").locator(".answer")).to_have_text("I am oak.")
    expect(page.locator("#device")).to_contain_text("oak")
    daemon.stop()
    expect(page.locator("#state")).to_have_text("unreachable")


def test_the_key_is_asked_for_until_it_is_right(page, start_daemon, models, folder):
    (folder / "key").write_text("sesame")
    daemon = start_daemon(models.scripted(["Hello."]), *LISTEN, "--api-key-file", folder / "key")
    page.goto(f"http://127.0.0.1:{daemon.port()}/")
    expect(page.locator("#key")).to_be_focused()
    send(page, "barley")
    expect(page.locator("#lock-note")).to_contain_text("wrong")
    picture(page, "key")
    send(page, "sesame")
    expect(page.locator("#state")).to_have_text("ready")
    expect(ask(page, "Hi").locator(".answer")).to_have_text("Hello.")


def test_another_origin_needs_the_key_or_the_setting(browser, teacher, start_daemon, seeded_model, folder):
    (folder / "key").write_text("sesame")
    with browser.new_context() as context:
        app = context.new_page()
        app.goto(f"http://127.0.0.1:{teacher.port()}/health")

        def status_from(*flags):
            return app.evaluate(
                """(url) => fetch(url, {
                  method: "POST", body: '{"prompt": "Hi", "max_tokens": 2, "stream": true}',
                  headers: { Authorization: "Bearer sesame", "Content-Type": "application/json", App: "1" },
                }).then((response) => response.status, () => "blocked")""",
                f"http://127.0.0.1:{start_daemon(seeded_model, *LISTEN, *flags).port()}/v1/completions",
            )

        assert status_from() == "blocked"
        assert status_from("--allow-origin", "http://127.0.0.1:*") == 200
        assert status_from("--api-key-file", folder / "key") == 200


def simulate_gpu(page):
    """Puts made-up figures in the place of the daemon's, under names that it must have."""
    figures = {
        "experts": 48 * 512,
        "resident_experts": 48 * 120,
        "disk_experts": 48 * 72,
        "steps_total": 1000,
        "ram_budget_bytes": 58 * GIB,
        **{
            f'expert_uses_total{{source="{name}"}}': n
            for name, n in {"cache": 874, "pcie": 50, "cpu": 76}.items()
        },
    }
    seconds = {"gpu": 7.1, "cpu_wait": 2.6, "pcie_wait": 1.1, "disk_wait": 0.7, "swap": 0.4, "host": 0.6}
    figures |= {f'step_seconds_total{{part="{name}"}}': n for name, n in seconds.items()}
    plan = {
        "vram": {"expert cache": 10.4, "dense weights": 3.6, "step buffers": 0.9, "CUDA context": 0.6},
        "ram": {"experts": 48.2, "driver and buffers": 1.5, "embedding": 0.6},
    }

    def metrics(route):
        text = re.sub(r"(?m)^strata_planned_bytes.*\n", "", route.fetch().text())
        text = re.sub(r'device="[^"]*"', 'device="a simulated GPU"', text)
        for name, value in figures.items():
            text, count = re.subn(rf"(?m)^strata_{re.escape(name)} .*", f"strata_{name} {value}", text)
            assert count == 1, name
        for memory, uses in plan.items():
            for use, size in uses.items():
                text += f'strata_planned_bytes{{memory="{memory}",use="{use}"}} {size * GIB}\n'
        route.fulfill(body=text + 'strata_card_layers{stage="0",device="cuda:0"} 48\n')

    rng, layers = random.Random(1), []
    for _ in range(24):
        spread, skew = rng.randrange(45), rng.uniform(0.9, 1.3)
        for slots, cold in ((120 + spread, 72 + spread // 2), (120 - spread, 72 - spread // 2)):
            layers.append(
                {
                    "resident": [rank < slots for rank in range(512)],
                    "on_disk": [rank >= 512 - cold for rank in range(512)],
                    "recent_uses": [2500 / (rank + 12) ** skew for rank in range(512)],
                }
            )
    rng.shuffle(layers)
    page.route("**/metrics", metrics)
    page.route("**/page/residency", lambda route: route.fulfill(json={"layers": layers}))


def test_several_cards_get_a_line_each(page, teacher):
    figures = {"layers": 24, "experts": 1000, "resident_experts": 250, "budget_bytes": 8 * GIB}

    def metrics(route):
        text = route.fetch().text()
        for stage in (0, 1):
            for name, value in (figures | {"first_layer": 24 * stage, "planned_bytes": 7 * GIB}).items():
                text += f'strata_card_{name}{{stage="{stage}",device="cuda:{stage}"}} {value}\n'
        route.fulfill(body=text)

    page.route("**/metrics", metrics)
    visit(page, teacher)
    memory = "7.0 GiB of 8.0 GiB, 25% of their experts"
    expect(page.locator("#cards li")).to_have_text(
        [f"cuda:0 layers 0 to 23, {memory}", f"cuda:1 layers 24 to 47, {memory}"]
    )


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_heat_map_has_a_colour_for_each_tier(page, teacher, scheme):
    page.emulate_media(color_scheme=scheme)
    simulate_gpu(page)
    visit(page, teacher)
    ask(page, "How do I search a 40 GB log in Python?")
    expect(page.locator("#hit-rate")).to_have_text("87.4%")
    expect(page.locator("#step-total")).to_have_text("12.5 ms on average")
    expect(page.locator("#tiers b")).to_have_text(["5,760", "15,360", "3,456"])
    expect(page.locator("#vram-total")).to_have_text("15.5 GiB")
    expect(page.locator("#heat")).to_be_visible()
    vram, ram, disk = page.evaluate(
        "[0, 256, 511].map((x) => [...heat.getContext('2d').getImageData(x, 0, 1, 1).data])"
    )
    assert vram[0] > vram[2] + 100
    assert ram[2] > ram[0] + 100
    assert abs(disk[0] - disk[2]) < 30
    assert vram[3] > ram[3] >= disk[3]
    picture(page, scheme)

    page.set_viewport_size({"width": 390, "height": 760})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    picture(page, f"phone-{scheme}")

    page.route("**/page/residency", lambda route: route.fulfill(status=403))
    expect(page.locator("#heat-note")).to_contain_text("only the daemon's own user")
    expect(page.locator("#heat")).to_be_hidden()
    page.unroute_all(behavior="ignoreErrors")


def hand_over(page, kind, name, media_type, file):
    """As the browser does for a paste or a drop."""
    script = """([kind, name, type, bytes]) => {
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], name, { type }));
        const Kind = kind === "paste" ? ClipboardEvent : DragEvent;
        const options = { clipboardData: data, dataTransfer: data, bubbles: true, cancelable: true };
        return document.getElementById("question").dispatchEvent(new Kind(kind, options));
    }"""
    assert not page.evaluate(script, [kind, name, media_type, list(file)]), "the browser would open the file"


def test_pictures_are_pasted_or_dropped(page, start_daemon, models):
    daemon = start_daemon(models.scripted(["Noise."], "--images"), "--mmproj", MMPROJ, *LISTEN)
    visit(page, daemon)
    hand_over(page, "paste", "a.png", "image/png", png(256, 128))
    hand_over(page, "drop", "b.jpg", "image/jpeg", (PICTURES / "baseline.jpg").read_bytes())
    hand_over(page, "drop", "c.png", "image/png", png(64, 64, rows=3))
    hand_over(page, "drop", "d.pdf", "application/pdf", b"%PDF")
    expect(page.locator("#picture-error")).to_contain_text("d.pdf is left out")
    expect(page.locator("#pictures img")).to_have_count(3)
    picture(page, "attached")

    send(page, "What are these?")
    expect(page.locator(".reply .error")).to_contain_text("broken PNG")
    page.get_by_role("button", name="Remove picture 3").click()
    expect(page.locator("#question")).to_have_value("What are these?")
    expect(ask(page, "")).to_contain_text("Noise.")
    expect(page.locator("#pictures img")).to_have_count(0)
    ask(page, "And now?")
    assert daemon.status()["prompt_cache"]["images_encoded"] == 2

    visit(page, daemon)
    expect(page.locator(".question img").first).to_have_js_property("naturalWidth", 256)
    expect(page.locator(".question img")).to_have_count(2)
    picture(page, "pictures")
