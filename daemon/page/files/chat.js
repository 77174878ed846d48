// The conversation, which lives only in this tab, and outlasts a reload.
import { events, request } from "./api.js";
import { byId, element, updateChildren } from "./dom.js";
import { markdown } from "./markdown.js";
import { returnPictures, startPictures, takePictures, thumbnail } from "./pictures.js";

const PAINT_MS = 50;

let messages = [];
let running = null; // the AbortController of the reply under way

// Follows the growing text, unless the user has scrolled away from its end.
function keepingEndInView(change) {
  const scroller = byId("scroller");
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  change();
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}

function contentOf(text, pictures) {
  if (!pictures.length) return text;
  return [...pictures.map((url) => ({ type: "image_url", image_url: { url } })), { type: "text", text }];
}

function questionBubble(content) {
  const shown = Array.isArray(content) ? content.map((part) => part.text ?? thumbnail(part.image_url.url)) : content;
  return element("article", { className: "question" }, shown);
}

function describe({ generated_tokens, generated_ms, prompt_tokens, cached_tokens, prompt_ms }) {
  const cached = cached_tokens ? ` (${cached_tokens} cached)` : "";
  return [
    ...(generated_tokens > 1 ? [`${((1000 * (generated_tokens - 1)) / generated_ms).toFixed(1)} tokens/s`] : []),
    `${generated_tokens} tokens`,
    `prompt of ${prompt_tokens}${cached} in ${(prompt_ms / 1000).toFixed(2)} s`,
  ];
}

class Reply {
  message = { role: "assistant", content: "", reasoning_content: "" };
  #summary = element("summary", {}, "Thinking…");
  #thoughts = element("div", { className: "prose" });
  #fold = element("details", { hidden: true }, this.#summary, this.#thoughts);
  #answer = element("div", { className: "prose answer" });
  #footer = element("footer", { className: "quiet" }, "Waiting for the model…");
  node = element("article", { className: "reply" }, this.#fold, this.#answer, this.#footer);
  #timer = null;
  #firstAt = null;
  #tokens = 0;

  get isEmpty() {
    return !this.message.content && !this.message.reasoning_content;
  }

  add({ delta, token_ids }) {
    this.message.content += delta.content ?? "";
    this.message.reasoning_content += delta.reasoning_content ?? "";
    this.#tokens += token_ids?.length ?? 0;
    if (!this.#tokens) return;
    this.#firstAt ??= performance.now();
    this.#timer ??= setTimeout(() => this.#paint(this.#speedSoFar()), PAINT_MS);
  }

  finish(facts) {
    this.#summary.textContent = "Thoughts";
    this.#paint(facts);
  }

  stop() {
    this.finish([...this.#speedSoFar(), "stopped"]);
  }

  fail(message) {
    this.finish([]);
    keepingEndInView(() => this.node.append(element("p", { className: "error", role: "alert" }, message)));
  }

  #speedSoFar() {
    if (this.#tokens < 2) return [];
    const rate = (1000 * (this.#tokens - 1)) / (performance.now() - this.#firstAt);
    return [`${rate.toFixed(1)} tokens/s`, `${this.#tokens} tokens`];
  }

  #paint(facts) {
    clearTimeout(this.#timer);
    this.#timer = null;
    keepingEndInView(() => {
      this.#fold.hidden = !this.message.reasoning_content.trim();
      if (this.message.content) this.#summary.textContent = "Thoughts";
      updateChildren(this.#thoughts, markdown(this.message.reasoning_content));
      updateChildren(this.#answer, markdown(this.message.content));
      this.#footer.textContent = facts.join(" · ");
    });
  }
}

async function stream(history, reply, signal) {
  const thinking = byId("thinking").value;
  const body = JSON.stringify({
    model: byId("model").value,
    messages: history,
    stream: true,
    return_token_ids: true,
    enable_thinking: thinking ? thinking === "on" : null,
  });
  let facts = [];
  for await (const chunk of events(await request("/v1/chat/completions", { method: "POST", body, signal }))) {
    const [choice] = chunk.choices;
    reply.add(choice);
    if (chunk.timings) facts = [chunk.model, ...describe(chunk.timings)];
    if (choice.finish_reason === "length") facts.push("the context is full");
  }
  reply.finish(facts);
}

function setRunning(controller) {
  running = controller;
  byId("send").textContent = running ? "Stop" : "Send";
  byId("turns").ariaBusy = String(Boolean(running));
}

function save() {
  try {
    sessionStorage.setItem("messages", JSON.stringify(messages));
  } catch {
    sessionStorage.removeItem("messages"); // It is beyond the browser's quota.
  }
}

function restore() {
  messages = JSON.parse(sessionStorage.getItem("messages") ?? "[]");
  for (const message of messages) {
    if (message.role === "user") {
      byId("turns").append(questionBubble(message.content));
      continue;
    }
    const reply = new Reply();
    reply.message = message;
    byId("turns").append(reply.node);
    reply.finish([]);
  }
}

async function ask(text, pictures) {
  const history = messages; // "New chat" may replace that meanwhile.
  const question = { role: "user", content: contentOf(text, pictures) };
  const bubble = questionBubble(question.content);
  const reply = new Reply();
  for (const unanswered of byId("turns").querySelectorAll(".unanswered")) unanswered.remove();
  byId("turns").append(bubble, reply.node);
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
  setRunning(new AbortController());
  byId("announcer").textContent = "";
  try {
    await stream([...history, question], reply, running.signal);
    byId("announcer").textContent = reply.message.content;
  } catch (error) {
    running.signal.aborted ? reply.stop() : reply.fail(error.status ? error.message : `No reply: ${error.message}`);
  }
  setRunning(null);
  if (!reply.isEmpty) {
    history.push(question, reply.message);
    return save();
  }
  // The question is handed back, to be sent again or changed.
  for (const node of [bubble, reply.node]) node.classList.add("unanswered");
  if (history !== messages) return;
  byId("question").value ||= text;
  returnPictures(pictures);
}

function submit() {
  const text = byId("question").value.trim();
  if (running) return;
  const pictures = takePictures();
  if (!text && !pictures.length) return;
  byId("question").value = "";
  byId("question").focus();
  ask(text, pictures);
}

async function copyCode({ target }) {
  if (!target.matches(".copy")) return;
  await navigator.clipboard.writeText(target.closest("figure").querySelector("pre").textContent);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 1500);
}

// Keeps the user's choice if it is still there.
export async function listModels() {
  const { data } = await (await request("/v1/models")).json();
  const chosen = byId("model").value;
  updateChildren(byId("model"), data.map(({ id }) => element("option", { value: id }, id)));
  if (data.some(({ id }) => id === chosen)) byId("model").value = chosen;
}

export function startChat() {
  restore();
  startPictures();
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    running ? running.abort() : submit();
  };
  byId("question").onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  };
  byId("new").onclick = () => {
    running?.abort();
    messages = [];
    save();
    byId("turns").replaceChildren();
    byId("announcer").textContent = "";
    byId("question").focus();
  };
  byId("turns").onclick = copyCode;
  document.addEventListener("keydown", (event) => event.key === "Escape" && running?.abort());
}
