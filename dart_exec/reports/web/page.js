// Keeps the page's state in its address, and draws whatever the address says.

const { entries, about } = JSON.parse(byId("data").textContent);
const groups = about.scores.map(groupOf);
const FILTERS = ["search", "verdict", "solved", "failure", "status", "sort"];
const SWITCHES = ["thoughts", "source"];
const LINES_AT_ONCE = 50;
// To show a place far down the list, it begins at a multiple of this, since lines are slow to draw.
const LINES_IN_A_STRETCH = 500;
const TYPING_MILLISECONDS = 120;
const isWide = matchMedia("(min-width: 60rem)");

let state = {};
let search, matches, typing;
let hasTyped = false;
// The list shows the matches from `first` up to `end`.
let first, end;

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const read = {};
  for (const name of [...FILTERS, ...SWITCHES, "open"]) read[name] = given.get(name) ?? "";
  // An address that was made for another file may name what this one lacks.
  for (const menu of document.querySelectorAll("select")) {
    if (![...menu.options].some(({ value }) => value === read[menu.name])) read[menu.name] = "";
  }
  return read;
}

function go(changes, replaces = false) {
  const set = Object.entries({ ...state, ...changes }).filter(([, value]) => value);
  const address = new URL(`#${new URLSearchParams(set)}`, location.href);
  if (replaces) location.replace(address);
  else location.assign(address);
  draw();
}

const opened = () => entries[state.open - 1];
const openEntry = (entry) => entry && go({ open: `${entry.index + 1}` });
const neighbour = (offset) => matches[matches.indexOf(opened()) + offset];

function draw() {
  const before = state;
  state = readAddress();
  const changed = (...names) => names.some((name) => state[name] !== before[name]);
  hasTyped &&= !changed(...Object.keys(state));
  if (changed(...FILTERS)) drawList();
  if (changed("open", "search")) drawSample();
  else if (changed(...SWITCHES)) keepingPlace(() => redrawSteps(changed("source")));
  for (const name of SWITCHES) byId(name).ariaPressed = Boolean(state[name]);
  if (changed("open", ...FILTERS)) drawPosition(changed("open"));
}

function drawList() {
  for (const name of FILTERS) byId(name).value = state[name];
  search = new Search(state.search);
  const found = entries.filter((entry) => search.finds(entry));
  matches = sorted(filtered(found, state), state);
  countChoices(found, state);
  byId("count").textContent = `${figure(matches.length)} of ${counted(entries.length, "transcript")}`;
  byId("problems").textContent = groups.length < entries.length ? ` · ${counted(groupsOf(matches).length, "problem")}` : "";
  byId("clear").hidden = !FILTERS.some((name) => state[name]);
  byId("charts").replaceChildren(...charts(matches, (filter, value) => go({ [filter]: value })));
  byId("list").scrollTop = 0;
  beginListAt(0);
}

function beginListAt(position) {
  byId("entries").replaceChildren();
  first = end = position;
  showLines(first, end + LINES_AT_ONCE);
}

// Extends the list, so that it has the matches from `from` up to `to`.
function showLines(from, to) {
  const lines = (...range) => matches.slice(...range).map((entry) => line(entry, search, state.sort, () => openEntry(entry)));
  byId("entries").prepend(...lines(Math.max(0, from), first));
  byId("entries").append(...lines(end, to));
  [first, end] = [Math.max(0, Math.min(first, from)), Math.max(end, to)];
  byId("earlier").hidden = !first;
  byId("more").hidden = end >= matches.length;
  markOpened();
}

// The line of the match at this position, which is drawn if the list lacks it.
function lineAt(position) {
  if (!matches[position]) return undefined;
  if (position < first - LINES_AT_ONCE || position > end + LINES_IN_A_STRETCH) {
    beginListAt(position - (position % LINES_IN_A_STRETCH));
  }
  if (position < first) showLines(first - LINES_AT_ONCE, end);
  if (position >= end) showLines(first, position + LINES_AT_ONCE);
  return byId("entries").children[position - first];
}

// The address does not say how far the list is scrolled, so the browser's history keeps that.
function savePlace() {
  const top = Math.max(0, boxOf(byId("list")).top);
  const index = [...byId("entries").children].findIndex((each) => boxOf(each).bottom > top + 1);
  history.replaceState({ topLine: first + index }, "");
}

function restorePlace(position) {
  if (!(position > 0)) return;
  lineAt(Math.min(position + LINES_AT_ONCE / 2, matches.length - 1));
  lineAt(position)?.scrollIntoView();
}

function markOpened() {
  for (const each of byId("entries").children) {
    each.ariaCurrent = Number(each.dataset.index) === opened()?.index ? "true" : null;
  }
}

function stepsOf(entry) {
  const switches = { isSource: Boolean(state.source), showsThoughts: Boolean(state.thoughts) };
  return entry ? transcript(entry, { search, open: openEntry, ...switches }) : [];
}

// Cells look the same under either switch. They are kept, with whatever the reader has unfolded.
function redrawSteps(hasSourceChanged) {
  const old = [...byId("transcript").children];
  const affected = hasSourceChanged ? ".passage, .answers" : "[data-role=thought]";
  stepsOf(opened()).forEach((step, n) => step.matches(affected) && old[n].replaceWith(step));
}

function drawSample() {
  const entry = opened();
  document.body.classList.toggle("reading", Boolean(entry));
  byId("transcript").replaceChildren(...stepsOf(entry));
  if (!entry) return;
  const troubles = entry.steps.filter(isTrouble).length;
  byId("next-failure").textContent = `Next failure (${figure(troubles)})`;
  byId("next-failure").hidden = !troubles;
  byId("thoughts").hidden = !entry.steps.some(({ role }) => role === "thought");
  byId("sample").scrollTop = 0;
  byId("transcript").querySelector("mark")?.scrollIntoView({ block: "nearest" });
}

// Shows where the opened entry is in the list, and gives the keyboard to what is being read.
function drawPosition(hasMoved) {
  const left = byId("entries").querySelector("[aria-current]");
  markOpened();
  byId("previous").disabled = !neighbour(-1);
  byId("next").disabled = !neighbour(1);
  if (!hasMoved) return;
  lineAt(matches.indexOf(opened()))?.scrollIntoView({ block: "nearest" });
  (opened() ? byId("sample") : left)?.focus();
}

// A search is one step in the browser's history, however many keys it took.
function onInput({ target }) {
  clearTimeout(typing);
  const apply = () => {
    const isTyping = target.name === "search";
    go(Object.fromEntries(new FormData(byId("filters"))), isTyping && hasTyped);
    hasTyped = isTyping;
  };
  if (target.name === "search") typing = setTimeout(apply, TYPING_MILLISECONDS);
  else apply();
}

const BUTTONS = {
  earlier: () => lineAt(first - 1).scrollIntoView({ block: "center" }),
  more: () => showLines(first, end + LINES_AT_ONCE),
  clear: () => go(Object.fromEntries(FILTERS.map((name) => [name, ""]))),
  close: () => opened() && go({ open: "" }),
  previous: () => openEntry(neighbour(-1)),
  next: () => openEntry(neighbour(1)),
  "next-failure": jumpToTrouble,
  thoughts: () => go({ thoughts: state.thoughts ? "" : "1" }, true),
  source: () => go({ source: state.source ? "" : "1" }, true),
};
const KEYS = {
  j: BUTTONS.next,
  k: BUTTONS.previous,
  f: jumpToTrouble,
  t: BUTTONS.thoughts,
  s: BUTTONS.source,
  Escape: BUTTONS.close,
  "/": () => byId("search").select(),
};

function onKey(event) {
  if (event.target === byId("search") && event.key === "Enter") event.target.blur();
  else if (event.target.closest("form") || event.ctrlKey || event.metaKey || event.altKey) return;
  else if (event.key in KEYS) KEYS[event.key]();
  else return;
  event.preventDefault();
}

// On a narrow screen the charts are folded, so that the list is on the first screen.
const fitCharts = () => (byId("overview").open = isWide.matches);

document.querySelector("h1").textContent = document.title;
byId("summary").textContent = about.summary;
byId("runs").append(...about.runs.map((run) => element("p", "facts", run)));
entries.forEach((entry, index) => measure(entry, index, groups));
fillMenus(entries);
for (const [id, action] of Object.entries(BUTTONS)) byId(id).addEventListener("click", action);
byId("search").addEventListener("input", onInput);
for (const menu of document.querySelectorAll("select")) menu.addEventListener("change", onInput);
addEventListener("keydown", onKey);
addEventListener("hashchange", draw);
addEventListener("beforeunload", savePlace);
isWide.addEventListener("change", fitCharts);
fitCharts();
history.scrollRestoration = "manual";
draw();
restorePlace(history.state?.topLine);
