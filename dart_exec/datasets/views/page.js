"use strict";
const byId = (id) => document.getElementById(id);
const { entries, summary, formulas } = JSON.parse(byId("data").textContent);
const PAGE = 100;
const TONES = {
  right: "good", same: "good", "same but for form": "good",
  wrong: "bad", different: "bad", "bad row": "bad",
};
let matches = [];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const plain = (pieces) => pieces.map((each) => (Array.isArray(each) ? each[0] : each)).join("");
const cellsOf = (entry) => entry.blocks.filter(([kind]) => kind === "cell").length;

function block(kind, pieces) {
  const made = element("div", `block ${kind}`);
  for (const piece of pieces) {
    // The only markup on the page that comes from data. It was built from a list of allowed tags.
    if (Array.isArray(piece)) made.insertAdjacentHTML("beforeend", formulas[piece[1]]);
    else made.append(piece);
  }
  return made;
}

function item(entry) {
  const title = plain(entry.problem) || plain(entry.blocks[0]?.[1] ?? []);
  const badge = element("span", `badge ${TONES[entry.verdict] ?? ""}`, entry.verdict);
  const heading = element("summary", "", badge, element("span", "place", entry.place));
  heading.append(title.slice(0, 200));
  const made = element("details", "", heading);
  made.addEventListener("toggle", () => made.append(...body(entry)), { once: true });
  return made;
}

function body(entry) {
  const facts = Object.entries(entry.facts).map(([name, value]) => `${name}: ${value}`);
  if (entry.tokens !== null) facts.push(`tokens: ${entry.tokens}`);
  for (const [status, n] of tally(entry.statuses)) facts.push(n > 1 ? `${status} ×${n}` : status);
  const problem = plain(entry.problem) ? [block("problem", entry.problem)] : [];
  const blocks = entry.blocks.map(([kind, pieces]) => block(kind, pieces));
  return [element("div", "facts", facts.join(" · ")), ...problem, ...blocks];
}

function tally(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]);
}

function chart(title, rows, show = (n) => n.toLocaleString(), top = 0) {
  if (!rows.length) return "";
  const figure = element("figure", "", element("figcaption", "", title));
  const most = top || Math.max(...rows.map(([, value]) => value));
  for (const [label, value] of rows) {
    const bar = element("div", `bar ${TONES[label] ?? ""}`);
    bar.style.width = `${(100 * value) / most}%`;
    figure.append(element("span", "", label), bar, element("span", "value", show(value)));
  }
  return figure;
}

// Groups by powers of two, since lengths and numbers of cells have long tails.
function grouped(items, size) {
  const groups = [];
  for (const each of items) (groups[32 - Math.clz32(size(each))] ??= []).push(each);
  const label = (n) => (n < 2 ? `${n}` : `${2 ** (n - 1)}–${2 ** n - 1}`);
  return groups.flatMap((group, n) => [[label(n), group]]);
}

function drawCharts() {
  const sizes = (groups) => groups.map(([label, group]) => [label, group.length]);
  const graded = matches.filter(({ verdict }) => verdict === "right" || verdict === "wrong");
  const accuracy = grouped(graded, cellsOf).map(([label, group]) => [
    label, group.filter(({ verdict }) => verdict === "right").length / group.length,
  ]);
  const counted = matches.filter(({ tokens }) => tokens !== null);
  byId("charts").replaceChildren(
    chart("Verdicts", tally(matches.map(({ verdict }) => verdict))),
    chart("Statuses", tally(matches.flatMap(({ statuses }) => statuses))),
    graded.length
      ? chart("Accuracy by number of cells", accuracy, (n) => `${Math.round(100 * n)}%`, 1)
      : chart("Transcripts by number of cells", sizes(grouped(matches, cellsOf))),
    chart("Transcripts by tokens", sizes(grouped(counted, ({ tokens }) => tokens))),
  );
}

function searchable(entry) {
  const texts = [entry.problem, ...entry.blocks.map(([, pieces]) => pieces)].map(plain);
  return [entry.place, ...Object.values(entry.facts), ...texts].join("\n").toLowerCase();
}

function showMore() {
  const start = byId("entries").childElementCount;
  byId("entries").append(...matches.slice(start, start + PAGE).map(item));
  byId("more").hidden = start + PAGE >= matches.length;
}

function filter() {
  const [verdict, status] = [byId("verdict").value, byId("status").value];
  const words = byId("search").value.toLowerCase();
  matches = entries.filter((entry) =>
    (!verdict || entry.verdict === verdict) &&
    (!status || entry.statuses.includes(status)) &&
    (!words || (entry.text ??= searchable(entry)).includes(words)));
  const [found, total] = [matches, entries].map((list) => list.length.toLocaleString("en"));
  byId("count").textContent = `${found} of ${total} transcripts`;
  byId("entries").replaceChildren();
  showMore();
  drawCharts();
}

document.querySelector("h1").textContent = document.title;
byId("summary").textContent = summary;
for (const [id, values] of [
  ["verdict", entries.map(({ verdict }) => verdict)],
  ["status", entries.flatMap(({ statuses }) => statuses)],
]) byId(id).append(...tally(values).map(([value]) => new Option(value)));
byId("filters").addEventListener("input", filter);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("more").addEventListener("click", showMore);
filter();
