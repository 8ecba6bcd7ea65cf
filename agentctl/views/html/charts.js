
/** Tokens and cost by turn. A series is one path, however many turns there are. */
function makeCharts(onPick) {
  const { turns } = data;
  const box = byId("charts");
  const slots = Math.max(turns.length, 8);
  const markers = [];
  let selected = 0;

  function shape(tag, attributes) {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    return node;
  }

  /** `series` are stacked, the first at the bottom: each is a name, a colour and a turn's amount. */
  function chart(title, format, series) {
    const heights = turns.map(() => 0);
    const top = turns.reduce((most, turn) => Math.max(most, series.reduce((sum, each) => sum + each[2](turn), 0)), 0);
    const inset = slots > 100 ? 0 : 0.14;
    const svg = shape("svg", { viewBox: `0 0 ${slots} 100`, preserveAspectRatio: "none", "aria-hidden": true });
    for (const [, colour, amount] of series) {
      const bars = turns.map((turn, at) => {
        const height = top && (amount(turn) / top) * 100;
        heights[at] += height;
        return `M${at + inset} ${100 - heights[at]}h${1 - 2 * inset}v${height}H${at + inset}z`;
      });
      svg.append(shape("path", { class: `k-${colour}`, d: bars.join("") }));
    }
    markers.push(shape("rect", { class: inset ? "marker" : "marker dense", width: 1, height: 100 }));
    svg[inset ? "prepend" : "append"](markers.at(-1));
    svg.onclick = (event) => {
      const { left, width } = svg.getBoundingClientRect();
      onPick(clamp(Math.floor(((event.clientX - left) / width) * slots), 0, turns.length - 1));
    };
    const legend = series.length > 1 && element("ul", "legend", ...series.map(([n, c]) => element("li", `k-${c}`, n)));
    return element("figure", "", element("figcaption", "", `${title}, up to ${format(top)}`, legend), svg);
  }

  function select(index) {
    if (!turns.length) return;
    selected = Math.max(index, 0);
    const turn = turns[selected];
    const text = joined(subAgent(turn.session), `turn ${turn.turn}`, spend(turn));
    markers.forEach((marker) => marker.setAttribute("x", selected));
    byId("turn").textContent = text;
    box.setAttribute("aria-valuenow", selected + 1);
    box.setAttribute("aria-valuetext", text);
  }

  box.parentElement.hidden = !turns.length;
  box.setAttribute("aria-valuemax", turns.length);
  box.append(
    chart("Tokens", count, [
      ["cached", "cached", ({ usage }) => usage.cached_tokens],
      ["input", "model", ({ usage }) => Math.max(usage.input_tokens - usage.cached_tokens, 0)],
      ["output", "agent", ({ usage }) => usage.output_tokens],
    ]),
  );
  if (turns.some((turn) => turn.cost_usd)) box.append(chart("Cost", dollars, [["cost", "tool", (turn) => turn.cost_usd ?? 0]]));
  onArrows(box, ["ArrowLeft", "ArrowRight"], () => selected, turns.length, onPick);
  return { select };
}
