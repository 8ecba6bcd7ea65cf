
/** Entries are built a batch at a time, as they come near the view. Search reads the data, so it finds folded text. */
function makeTranscript(onPick) {
  const BATCH = 20;
  const GUESSED_HEIGHT = 56; // pixels for an entry that isn't built yet
  const MAX_MARKS = 200; // in one text
  const { entries } = data;
  const box = byId("transcript");
  const search = byId("search");
  const searchable = entries.map((entry) => [entry.title, entry.outcome, ...entry.parts.map((part) => part[1])].join("\n"));
  let [pattern, shown, batches, nodes] = [null, [], [], new Map()];
  let [selected, unfolded] = [-1, false];

  function marked(text) {
    const pieces = [];
    let at = 0;
    for (const match of pattern ? text.matchAll(pattern) : []) {
      if (pieces.length >= 2 * MAX_MARKS) break;
      pieces.push(text.slice(at, match.index), element("mark", "", match[0]));
      at = match.index + match[0].length;
    }
    return [...pieces, text.slice(at)];
  }

  function part([name, text]) {
    const body = element(["input", "output"].includes(name) ? "pre" : "p", "", ...marked(text));
    body.dir = "auto";
    if (name === "text") return body;
    if (!["reasoning", "summary"].includes(name)) return element("div", `part ${name}`, element("h3", "", name), body);
    const folded = element("details", "aside", element("summary", "", name), body);
    folded.open = unfolded || Boolean(pattern && text.search(pattern) >= 0);
    return folded;
  }

  function build(index) {
    const entry = entries[index];
    const figures = element("span", "meta", joined(entry.duration_ms && duration(entry.duration_ms), `#${entry.seq}`));
    const gist = element("span", "gist", entry.gist ?? subAgent(entry.session));
    const head = element("summary", "", element("b", "", ...marked(entry.title)), gist, badge(entry.outcome), figures);
    const node = element("details", `entry ${entry.role}`, head, ...entry.parts.map(part));
    node.open = unfolded || Boolean(pattern) || entry.role !== "tool";
    node.style.marginLeft = `${entry.depth * 18}px`;
    node.classList.toggle("selected", index === selected);
    node.classList.toggle("bare", !entry.parts.length);
    node.onclick = () => onPick(index);
    nodes.set(index, node);
    return node;
  }

  function fill(batch) {
    if (batch.firstChild) return;
    const first = batches.indexOf(batch) * BATCH;
    batch.append(...shown.slice(first, first + BATCH).map(build));
    batch.style.height = "";
  }

  const nearby = new IntersectionObserver((seen) => seen.forEach((each) => each.isIntersecting && fill(each.target)), {
    root: box,
    rootMargin: "600px",
  });

  function draw() {
    const words = search.value.trim();
    pattern = words ? new RegExp(words.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"), "gi") : null;
    shown = [...entries.keys()].filter((index) => !pattern || searchable[index].search(pattern) >= 0);
    byId("found").textContent = pattern ? `${count(shown.length)} of ${count(entries.length)}` : "";
    nearby.disconnect();
    nodes = new Map();
    batches = Array.from({ length: Math.ceil(shown.length / BATCH) }, (_, at) => {
      const batch = element("div");
      batch.style.height = `${Math.min(shown.length - at * BATCH, BATCH) * GUESSED_HEIGHT}px`;
      nearby.observe(batch);
      return batch;
    });
    box.replaceChildren(...batches);
    if (batches.length) fill(batches[0]);
    else box.append(element("p", "nothing", pattern ? "Nothing matches." : "Nothing was said."));
    box.scrollTop = 0;
    if (!pattern) reveal();
  }

  function reveal() {
    const position = shown.indexOf(selected);
    if (position < 0) return null;
    const at = Math.floor(position / BATCH);
    batches.slice(Math.max(at - 1, 0), at + 2).forEach(fill);
    const node = nodes.get(selected);
    const top = node.getBoundingClientRect().top - box.getBoundingClientRect().top;
    if (top < 0 || top + Math.min(node.offsetHeight, 160) > box.clientHeight) box.scrollTop += top - 60;
    return node;
  }

  function select(index, { scroll }) {
    nodes.get(selected)?.classList.remove("selected");
    selected = index;
    if (scroll) reveal();
    nodes.get(index)?.classList.add("selected");
  }

  function enter() {
    if (selected >= 0 && !shown.includes(selected)) {
      search.value = ""; // it hides the entry
      draw();
    }
    const node = reveal();
    if (node) node.open = true;
    node?.firstChild.focus();
  }

  search.oninput = draw;
  search.onkeydown = (event) => {
    if (event.key !== "Enter" || !shown.length) return;
    const at = shown.indexOf(selected);
    onPick(shown.at(event.shiftKey ? Math.max(at, 0) - 1 : (at + 1) % shown.length));
    reveal();
  };
  byId("fold").onclick = ({ target }) => {
    unfolded = !unfolded;
    target.textContent = unfolded ? "Fold details" : "Unfold all";
    draw();
  };
  draw();
  return { select, enter };
}
