
const CYCLE = ["idle", "streaming", "tool_detected", "paused", "executing", "resuming", "finished"];
const DETOURS = ["awaiting_decision", "retrying", "compacting"];
const LINE_KINDS = { "+": "added", "-": "removed", "@": "place" };
const MAX_OPEN_FILES = 5;
const { events, steps, entries, turns } = data;

const waterfall = makeWaterfall((step) => select(eventOf(steps[step]), { step }));
const charts = makeCharts((turn) => {
  const { session, seq } = turns[turn];
  const step = steps.findIndex((each) => each.kind === "model" && each.session === session && each.seq > seq);
  select(step < 0 ? seq : eventOf(steps[step]), { turn });
});
const transcript = makeTranscript((entry) => {
  const step = steps.findLastIndex((each) => belong(each, entries[entry]));
  select(step < 0 ? entries[entry].seq : eventOf(steps[step]), { entry, step: step < 0 ? undefined : step });
});

/** The event that stands for a step is the one that reports it. */
function eventOf(step) {
  return step.kind === "run" ? step.seq : (step.end_seq ?? step.seq);
}

function belong(step, entry) {
  return Boolean((step.call_id && step.call_id === entry.call_id) || (step.message_id && step.message_id === entry.message_id));
}

/** Every view follows one selected event. `picked` names the rows that were chosen by hand. */
function select(seq, picked = {}) {
  const index = Math.max(events.findLastIndex((event) => event[0] <= seq), 0);
  const [, ms, type, path, phase] = events[index];
  const session = path ? `${data.session}/${path}` : data.session;
  const isOwn = (row) => row.session === session;
  const ended = steps.findLastIndex((each) => each.end_seq === seq);
  const step = picked.step ?? (ended >= 0 ? ended : latest(steps, seq, isOwn));
  const related = step >= 0 && (picked.step === step || ended >= 0) ? entries.findIndex((each) => belong(steps[step], each)) : -1;

  waterfall.select(step, ms);
  charts.select(picked.turn ?? latest(turns, seq, isOwn));
  const entry = picked.entry ?? (related >= 0 ? related : latest(entries, seq, isOwn));
  transcript.select(entry, { scroll: picked.entry === undefined });

  const text = joined(`event ${seq} of ${data.seq}`, subAgent(session), type, `at ${duration(Math.max(ms, 0))}`);
  byId("event").textContent = text;
  byId("seq").value = index;
  byId("seq").setAttribute("aria-valuetext", `${text}, ${phase}`);
  for (const chip of byId("phases").querySelectorAll("li")) chip.setAttribute("aria-current", chip.dataset.phase === phase);
}

function drawSummary() {
  byId("status").append(badge(data.status));
  byId("subtitle").textContent = joined(data.model, `${data.started_at.slice(0, 19).replace("T", " ")} UTC`);
  const totals = {
    "Running time": duration(data.running_ms),
    Turns: count(turns.length),
    "Tool calls": count(data.tools.reduce((sum, tool) => sum + tool.calls, 0)),
    "Tokens in": count(data.usage.input_tokens),
    "Tokens out": count(data.usage.output_tokens),
    Cost: dollars(data.cost_usd) || "no price",
  };
  for (const [name, value] of Object.entries(totals)) {
    byId("totals").append(element("div", "", element("dt", "", name), element("dd", "", value)));
  }
  byId("tools-section").hidden = !data.tools.length;
  for (const tool of data.tools) {
    const cells = [tool.name, ...[tool.calls, tool.failed, tool.unknown].map(count), ...[tool.duration_ms, tool.longest_ms].map(duration)];
    byId("tools").append(element("tr", "", ...cells.map((text) => element("td", text === "0" ? "zero" : "", text))));
  }
  for (const phase of [...CYCLE, ...DETOURS]) {
    const chip = element("li", "", element("span", "", phase.replace("_", " ")));
    byId(CYCLE.includes(phase) ? "cycle" : "detours").appendChild(chip).dataset.phase = phase;
  }
}

/** One fold for each file of the diff. Its lines are made when it is first opened, since a diff can be long. */
function drawChanges() {
  const section = byId("changes");
  section.hidden = !data.changes.length && !data.caveats.length;
  section.append(...data.caveats.map((text) => element("p", "caveat", text)));
  for (const change of data.changes) {
    const [head, ...lines] = change.replace(/\n$/, "").split("\n");
    const first = lines.findIndex((line) => line.startsWith("@@"));
    const facts = (first < 0 ? lines : lines.slice(0, first)).filter((line) => !/^(index|---|\+\+\+) /.test(line));
    const hunks = first < 0 ? [] : lines.slice(first);
    const tally = (sign) => element("span", LINE_KINDS[sign], sign + count(hunks.filter((line) => line[0] === sign).length));
    const name = head.replace(/^diff --git a\/(.*) b\/\1$/, "$1").replace(/^diff --git /, "");
    const fold = element("details", "entry", element("summary", "", element("span", "path", name), tally("+"), tally("-")));
    const fill = () => {
      const body = fold.appendChild(element("pre", "", ...facts.map((line) => element("div", "place", line))));
      for (const line of hunks) body.append(element("div", LINE_KINDS[line[0]], line));
    };
    fold.addEventListener("toggle", fill, { once: true });
    fold.open = data.changes.length <= MAX_OPEN_FILES;
    section.append(fold);
  }
}

function listen() {
  const slider = byId("seq");
  slider.max = events.length - 1;
  slider.oninput = () => select(events[slider.value][0]);
  byId("waterfall").addEventListener("keydown", (event) => {
    const jump = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (event.altKey || event.metaKey || (!jump && event.key !== "Enter")) return;
    event.preventDefault();
    if (jump) select(events[clamp(Number(slider.value) + jump, 0, events.length - 1)][0]);
    else transcript.enter();
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === byId("search")) return;
    event.preventDefault();
    byId("search").focus();
  });
  byId("theme").onclick = () => {
    const { style } = document.documentElement;
    const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = isDark ? "light" : "dark";
  };
}

drawSummary();
drawChanges();
listen();
select(data.selected ?? events[0][0]);
