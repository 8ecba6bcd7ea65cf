
/** Only the rows in view exist, so the length of a session costs nothing. */
function makeWaterfall(onPick) {
  const ROW = 24; // pixels, as in page.css
  const ZOOM_FROM = 100; // steps
  const { steps, gaps } = data;
  const box = byId("waterfall");
  const rows = byId("rows");
  const zoom = byId("zoom");
  let selected = -1;
  let now = 0;

  /** A time's position on an axis on which idle gaps are short. */
  function warp(ms) {
    let saved = 0;
    for (const gap of gaps) {
      if (ms <= gap.start_ms) break;
      const length = gap.end_ms - gap.start_ms;
      saved += (Math.min(ms, gap.end_ms) - gap.start_ms) * (1 - gap.room_ms / length);
    }
    return ms - saved;
  }

  const endOf = (step) => step.start_ms + step.duration_ms;

  function range(shown) {
    const brief = shown.filter((step) => step.kind !== "run");
    if (!zoom.checked || !brief.length) return [0, Math.max(data.elapsed_ms, 1)];
    const from = Math.min(...brief.map((step) => step.start_ms));
    return [from, Math.max(...brief.map(endOf), from + 1)];
  }

  function place(node, x, from, to = from) {
    const left = clamp(x(from), 0, 1);
    node.style.left = percent(left);
    node.style.width = percent(clamp(x(to), 0, 1) - left);
    return node;
  }

  function bar(step, x) {
    const isBad = step.kind !== "run" && tone(step.outcome) === "bad";
    const isDoubtful = ["unknown", "unfinished", "discarded", "not_started"].includes(step.outcome);
    const shape = `bar k-${isBad ? "bad" : step.kind}${step.kind === "crash" ? " point" : ""}`;
    const node = place(element("i", shape + (isDoubtful ? " doubtful" : "")), x, step.start_ms, endOf(step));
    if (step.first_token_ms && step.duration_ms) {
      const waiting = node.appendChild(element("i", "before-token"));
      waiting.style.width = percent(Math.min(step.first_token_ms / step.duration_ms, 1));
    }
    return node;
  }

  function row(step, index, x) {
    const detail = step.usage?.input_tokens ? `${count(step.usage.input_tokens)} in · ${count(step.usage.output_tokens)} out` : step.detail;
    const name = element("span", "name", element("b", "", step.label), element("span", "", detail));
    name.style.marginLeft = `${step.depth * 14}px`;
    const isNotable = step.kind === "run" || !["good", "plain"].includes(tone(step.outcome));
    const time = element("span", "", step.kind === "crash" ? "" : duration(step.duration_ms));
    const figures = element("span", "time", isNotable && step.kind !== "crash" && badge(step.outcome), time);
    const kind = `row is-${step.kind}${step.depth ? " nested" : ""}`;
    const node = element("div", kind, name, element("div", "track", bar(step, x)), figures);
    Object.assign(node, { id: `step-${index}`, title: describe(step), onclick: () => onPick(index) });
    const aria = { role: "option", "aria-selected": index === selected, "aria-posinset": index + 1 };
    for (const [key, value] of Object.entries({ ...aria, "aria-setsize": steps.length })) node.setAttribute(key, value);
    node.style.top = `${index * ROW}px`;
    return node;
  }

  /** Labels for the idle gaps, and round times wherever they leave room. */
  function labels(from, to, x) {
    const width = byId("axis").clientWidth;
    const taken = [];
    const fits = (share) => taken.every((other) => Math.abs(other - share) * width > 58) && taken.push(share);
    const found = [];
    for (const gap of gaps) {
      const middle = (x(gap.start_ms) + x(gap.end_ms)) / 2;
      if (middle >= 0 && middle <= 1 && fits(middle)) found.push([middle, `${duration(gap.end_ms - gap.start_ms)} idle`, "idle"]);
    }
    const rough = Math.max(((warp(to) - warp(from)) * 70) / Math.max(width, 1), 1);
    const power = 10 ** Math.floor(Math.log10(rough));
    const tick = [1, 2, 5, 10].find((times) => times * power >= rough) * power;
    for (let ms = Math.ceil(from / tick) * tick; ms <= to; ms += tick) {
      const gap = gaps.find((each) => ms > each.start_ms && ms < each.end_ms);
      if (gap) ms = Math.max(Math.ceil(gap.end_ms / tick) * tick - tick, ms);
      else if (fits(x(ms))) found.push([x(ms), clock(ms, tick), "tick"]);
    }
    return found.map(([share, text, kind]) => {
      const label = element("span", kind, text);
      label.style.left = percent(share);
      return label;
    });
  }

  function clock(ms, tick) {
    if (ms < 60000) return `${+(ms / 1000).toFixed(3)} s`;
    const hours = ms < 3600000 ? "" : `${Math.floor(ms / 3600000)}:`;
    return hours + new Date(ms).toISOString().slice(14, tick < 100 ? 23 : tick < 1000 ? 21 : 19);
  }

  function draw() {
    const first = Math.floor(box.scrollTop / ROW);
    const shown = steps.slice(first, first + Math.ceil(box.clientHeight / ROW));
    const [from, to] = range(shown);
    const [left, right] = [warp(from), warp(to)];
    const x = (ms) => (warp(ms) - left) / (right - left);
    const marks = gaps.filter((gap) => gap.end_ms > from && gap.start_ms < to);
    const backdrop = element("div", "track", ...marks.map((gap) => place(element("i", "gap"), x, gap.start_ms, gap.end_ms)));
    if (now >= from && now <= to) backdrop.append(place(element("i", "cursor"), x, now));
    const layer = element("div", "row backdrop", element("span"), backdrop);
    layer.setAttribute("aria-hidden", "true");
    rows.replaceChildren(layer, ...shown.map((step, offset) => row(step, first + offset, x)));
    byId("axis").replaceChildren(...labels(from, to, x));
  }

  function describe(step) {
    const firstToken = step.first_token_ms != null && `first token ${duration(step.first_token_ms)}`;
    const time = `${duration(step.duration_ms)}, from ${duration(step.start_ms)}`;
    return joined(step.label, step.detail, step.outcome, time, firstToken, step.usage && spend(step));
  }

  function select(index, ms) {
    [selected, now] = [index, ms];
    if (index >= 0) {
      box.scrollTop = clamp(box.scrollTop, (index + 2) * ROW - box.clientHeight, index * ROW);
      box.setAttribute("aria-activedescendant", `step-${index}`);
    }
    byId("step").textContent = index < 0 ? "" : describe(steps[index]);
    draw();
  }

  rows.style.height = `${steps.length * ROW}px`;
  zoom.checked = steps.length > ZOOM_FROM;
  zoom.onchange = box.onscroll = draw;
  addEventListener("resize", draw);
  onArrows(box, ["ArrowUp", "ArrowDown"], () => selected, steps.length, onPick);
  return { select };
}
