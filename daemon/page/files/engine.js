// The live view. All but the heat map comes from /metrics, which any client of the API may read anyway.
import { request } from "./api.js";
import { byId, element, updateChildren } from "./dom.js";
import { drawHeatMap } from "./heat_map.js";

// Each part of a step, with its label and colour.
const STEP_PARTS = {
  gpu: ["GPU", "vram"],
  cpu_wait: ["CPU", "ram"],
  pcie_wait: ["PCIe", "green"],
  disk_wait: ["disk", "disk"],
  swap: ["swaps", "violet"],
  host: ["host", "gold"],
};
const MEMORY_COLOURS = ["green", "violet", "gold", "rose", "disk"];

let previous = null;
let mayReadResidency = true;

class Metrics {
  #samples = [];

  constructor(text) {
    for (const [, name, list = "", value] of text.matchAll(/^strata_(\w+)(?:\{(.*)\})? (\S+)$/gm)) {
      const pairs = [...list.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)];
      const labels = Object.fromEntries(pairs.map(([, key, quoted]) => [key, quoted.replace(/\\(.)/g, "$1")]));
      this.#samples.push({ name, labels, value: Number(value) });
    }
  }

  all(name, labels = {}) {
    const wanted = Object.entries(labels);
    return this.#samples.filter((one) => one.name === name && wanted.every(([key, text]) => one.labels[key] === text));
  }

  sum(name, labels) {
    return this.all(name, labels).reduce((total, { value }) => total + value, 0);
  }
}

const show = (id, text) => (byId(id).textContent = text);
const hasGpu = (metrics) => metrics.all("card_layers").length > 0;
const milliseconds = (seconds) => `${(1000 * seconds).toFixed(seconds < 0.001 ? 2 : 1)} ms`;

function bytes(count) {
  const power = count >= 2 ** 30 ? 3 : count >= 2 ** 20 ? 2 : 1;
  return `${(count / 1024 ** power).toFixed(1)} ${["KiB", "MiB", "GiB"][power - 1]}`;
}

// A stacked bar and its legend. A part is [label, colour, amount]. Returns the sum of the amounts.
function showBar(id, parts, format, whole = 0) {
  parts = parts.filter(([, , amount]) => amount > 0);
  const total = parts.reduce((sum, [, , amount]) => sum + amount, 0);
  const pieces = parts.map(([, colour, amount]) => {
    const piece = element("span", { className: colour });
    piece.style.width = `${(100 * amount) / Math.max(total, whole)}%`;
    return piece;
  });
  const legend = parts.map(([label, colour, amount]) =>
    element("li", {}, element("i", { className: colour }), element("span", {}, label), element("b", {}, format(amount))),
  );
  updateChildren(byId(id), [element("div", { className: "bar" }, pieces), element("ul", { className: "legend" }, legend)]);
  return total;
}

// While the engine works these cover the time since the last look, and while it rests the time since the load.
function showSteps(now) {
  const busy = previous?.sum("loaded") && now.sum("steps_total") > previous.sum("steps_total");
  const growth = (name, labels) => now.sum(name, labels) - (busy ? previous.sum(name, labels) : 0);
  const steps = growth("steps_total");
  const uses = growth("expert_uses_total");
  const parts = Object.entries(STEP_PARTS).map(([part, look]) => [...look, growth("step_seconds_total", { part }) / steps]);
  const total = showBar("step", parts, milliseconds);
  show("step-total", steps ? `${milliseconds(total)} ${busy ? "now" : "on average"}` : "no step yet");
  show("rate", total ? (1 / total).toFixed(total > 0.01 ? 1 : 0) : "–");
  const hits = growth("expert_uses_total", { source: "cache" });
  show("hit-rate", uses && now.sum("resident_experts") ? `${((100 * hits) / uses).toFixed(1)}%` : "–");
}

function showMemory(now, memory, budget = 0) {
  const uses = now.all("planned_bytes", { memory }).sort((one, other) => other.value - one.value);
  const parts = uses.map(({ labels, value }, rank) => [
    labels.use,
    rank ? MEMORY_COLOURS[(rank - 1) % MEMORY_COLOURS.length] : memory,
    value,
  ]);
  if (memory === "ram") parts.push(["saved prompts", "teal", now.sum("prompt_cache_bytes")]);
  const total = showBar(memory, parts, bytes, budget);
  show(`${memory}-total`, !total ? "" : budget ? `${bytes(total)} of ${bytes(budget)}` : bytes(total));
  return total;
}

// One line for each GPU, if there are several.
function showCards(now) {
  const stages = now.sum("loaded") ? now.all("card_layers") : [];
  const lines = stages.map(({ labels: { stage, device }, value: layers }) => {
    const own = (name, labels = {}) => now.sum(`card_${name}`, { stage, ...labels });
    const uses = own("expert_uses_total");
    const facts = [
      `layers ${own("first_layer")} to ${own("first_layer") + layers - 1}`,
      `${bytes(own("planned_bytes"))} of ${bytes(own("budget_bytes"))}`,
      `${((100 * own("resident_experts")) / own("experts")).toFixed(0)}% of their experts`,
      ...(uses ? [`${((100 * own("expert_uses_total", { source: "cache" })) / uses).toFixed(1)}% hits`] : []),
    ];
    return element("li", {}, element("b", {}, device), ` ${facts.join(", ")}`);
  });
  byId("cards").hidden = lines.length < 2;
  updateChildren(byId("cards"), lines);
}

function showTiers(now) {
  const [all, vram, disk] = ["experts", "resident_experts", "disk_experts"].map((name) => now.sum("loaded") * now.sum(name));
  const tiers = [["in VRAM", "vram", vram], ["in RAM", "ram", all - vram - disk], ["on disk", "disk", disk]];
  showBar("tiers", tiers, (count) => count.toLocaleString("en"));
  show("expert-count", all ? all.toLocaleString("en") : "");
}

// Returns the note that goes with the map, and the layers if there is one.
async function readResidency(now) {
  if (!now.sum("loaded")) return ["No model is loaded."];
  if (!now.sum("experts")) return ["This model has no routed experts."];
  if (!hasGpu(now)) return ["Without a GPU there is no expert cache, and so no heat map."];
  if (mayReadResidency) {
    try {
      const { layers } = await (await request("/page/residency")).json();
      return ["Each row is a layer, with its busiest experts first.", layers];
    } catch (error) {
      if (error.status !== 403) return [error.message];
      mayReadResidency = false;
    }
  }
  return ["The heat map tells about prompts, so only the daemon's own user sees it."];
}

function showState(state) {
  show("state", state);
  byId("state").dataset.state = state;
}

// Returns whether the daemon takes requests.
export async function refreshEngine() {
  let now;
  try {
    now = new Metrics(await (await request("/metrics")).text());
  } catch {
    showState("unreachable");
    return false;
  }
  const [running, waiting] = [now.sum("requests_running"), now.sum("requests_waiting")];
  const { model, device } = now.all("info")[0]?.labels ?? {};
  if (now.sum("loaded")) showState(running ? "working" : "ready");
  else showState(waiting || !now.sum("ready") ? "loading" : "unloaded");
  show("device", model ? `${model} on ${hasGpu(now) ? device : "the CPU"}` : "");
  show("running", running);
  show("waiting", waiting);
  showSteps(now);
  showTiers(now);
  byId("vram-section").hidden = !showMemory(now, "vram");
  showCards(now);
  showMemory(now, "ram", now.sum("ram_budget_bytes"));
  previous = now;

  const [note, layers] = await readResidency(now);
  show("heat-note", note);
  byId("heat").hidden = !layers?.length;
  if (layers?.length) drawHeatMap(byId("heat"), layers);
  return Boolean(now.sum("ready"));
}
