"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

/** The only way that content enters the page: a string becomes a text node. */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child));
  return node;
}

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const percent = (share) => `${share * 100}%`;
const joined = (...parts) => parts.filter((part) => part).join(" · ");
const numbers = new Intl.NumberFormat("en-US");
const count = (number) => numbers.format(number);
const subAgent = (session) => (session === data.session ? "" : `sub-agent ${session.slice(data.session.length + 1)}`);

function dollars(cost) {
  if (cost == null) return "";
  if (cost > 0 && cost < 0.00005) return "<$0.0001";
  return cost < 1 ? `$${cost.toFixed(4)}` : cost.toLocaleString("en-US", { style: "currency", currency: "USD" });
}

function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 59950) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  const two = (number) => String(number).padStart(2, "0");
  return minutes < 60 ? `${minutes}m ${two(seconds % 60)}s` : `${Math.floor(minutes / 60)}h ${two(minutes % 60)}m`;
}

function spend({ usage, cost_usd }) {
  const cached = usage.cached_tokens ? ` (${count(usage.cached_tokens)} cached)` : "";
  return joined(`${count(usage.input_tokens)} in${cached}`, `${count(usage.output_tokens)} out`, dollars(cost_usd));
}

const TONES = {
  good: ["ok", "completed", "approved"],
  plain: ["end_turn", "tool_use", "stop_sequence", "pause_turn", "waited", "forked", "replaced"],
  bad: ["error", "failed", "crashed", "crash", "invalid", "timeout", "unavailable", "refused", "refusal", "block"],
};
const tone = (outcome) => Object.keys(TONES).find((name) => TONES[name].includes(outcome)) ?? "warn";
const badge = (outcome) => outcome && element("span", `badge ${tone(outcome)}`, outcome.replaceAll("_", " "));

/** Calls `move` with a new index when a key asks for one. `keys` are those for one back and one on. */
function onArrows(node, keys, current, length, move) {
  node.addEventListener("keydown", (event) => {
    const jump = { [keys[0]]: -1, [keys[1]]: 1, PageUp: -15, PageDown: 15, Home: -length, End: length }[event.key];
    if (!jump || !length || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    move(clamp(current() + jump, 0, length - 1));
  });
}

/** The index of the row that began last, at or before `seq`, among those that `fits` accepts; or -1. */
function latest(rows, seq, fits = () => true) {
  let best = -1;
  rows.forEach((row, index) => {
    if (row.seq <= seq && fits(row) && (best < 0 || row.seq > rows[best].seq)) best = index;
  });
  return best;
}
