// Filters and sorts the entries, and shows each as a line of the list.

// For each filter, the values that an entry has.
const VALUES = {
  verdict: (entry) => [entry.verdict],
  solved: (entry) => (entry.group.solved ? [entry.group.solved] : []),
  failure: (entry) => entry.failures,
  status: (entry) => entry.statuses,
};
const ANY_FAILURE = "any failure";
const SIZES = {
  tokens: ["most tokens", "fewest tokens"],
  cells: ["most cells", "fewest cells"],
  seconds: ["longest time", "shortest time"],
  characters: ["most characters", "fewest characters"],
};

// A problem's `right` and `graded` also count the samples that a full page has left out.
function groupOf([right, wrong]) {
  const how = right && wrong ? "sometimes" : right ? "always" : "never";
  return { right, graded: right + wrong, solved: right + wrong ? `${how} right` : "", samples: [] };
}

const scoreOf = ({ right, graded }) => `${figure(right)} of ${figure(graded)} right`;
const groupsOf = (entries) => [...new Set(entries.map(({ group }) => group))];

function measure(entry, index, groups) {
  const length = ({ text = "", code = "", output = "" }) => text.length + code.length + output.length;
  entry.index = index;
  entry.group = groups[entry.group];
  entry.group.samples.push(entry);
  entry.cells = entry.steps.filter((step) => step.number).length;
  entry.failures = entry.steps.flatMap((step) => step.failure ?? []);
  entry.characters = entry.steps.reduce((sum, step) => sum + length(step), 0);
}

// The values of a filter's menu that would let an entry pass.
function choicesFor(entry, filter) {
  const values = new Set(VALUES[filter](entry));
  return filter === "failure" && values.size ? [ANY_FAILURE, ...values] : [...values];
}

// The entries that pass every filter, or all but the one that is `ignored`.
function filtered(entries, state, ignored) {
  const filters = Object.keys(VALUES).filter((filter) => state[filter] && filter !== ignored);
  return entries.filter((entry) => filters.every((each) => choicesFor(entry, each).includes(state[each])));
}

// A `sort` is the name of a size, after a minus sign if the largest come first.
function sorted(found, state) {
  const [size, sign] = state.sort.startsWith("-") ? [state.sort.slice(1), -1] : [state.sort, 1];
  const key = (entry) => (entry[size] === undefined ? Number.MAX_VALUE : sign * entry[size]);
  return size ? found.sort((a, b) => key(a) - key(b)) : found;
}

function fillMenus(entries) {
  const fill = (id, options) => {
    byId(id).append(...options);
    byId(id).parentElement.hidden = options.length < 2;
  };
  for (const filter of Object.keys(VALUES)) {
    const counts = tally(entries.flatMap((entry) => choicesFor(entry, filter)));
    fill(filter, [new Option("all", ""), ...counts.map(([value]) => new Option(value, value))]);
  }
  const known = Object.entries(SIZES).filter(([size]) => entries.some((entry) => size in entry));
  const orders = known.flatMap(([size, [most, least]]) => [[most, `-${size}`], [least, size]]);
  fill("sort", [["place in file", ""], ...orders].map((order) => new Option(...order)));
}

// Each choice says how many transcripts the list would have with it, under the other filters.
function countChoices(entries, state) {
  for (const filter of Object.keys(VALUES)) {
    const counts = new Map(tally(filtered(entries, state, filter).flatMap((entry) => choicesFor(entry, filter))));
    for (const option of [...byId(filter).options].slice(1)) {
      option.text = `${option.value} (${figure(counts.get(option.value) ?? 0)})`;
    }
  }
}

function sizesOf({ cells, tokens, characters, seconds }, sort = "") {
  return [
    counted(cells, "cell"),
    tokens !== undefined && counted(tokens, "token"),
    (tokens === undefined || sort.endsWith("characters")) && counted(characters, "character"),
    seconds !== undefined && `${figure(seconds)} s`,
  ].filter(Boolean);
}

function line(entry, search, sort, onClick) {
  const asked = entry.steps.find(({ role }) => role === "user") ?? entry.steps[0] ?? {};
  const title = shortened((entry.problem || asked.text || asked.code || "").trim(), 160);
  const name = entry.id === undefined ? entry.place : `${entry.id} · ${entry.place}`;
  const snippet = search.snippet(entry, name);
  const failures = tally(entry.failures).map(([each, n]) => (n > 1 ? `${each} ×${n}` : each));
  const made = button(
    "entry", onClick,
    element(
      "span", "head", badge(entry.verdict), search.mark(element("span", "place", name)),
      entry.group.graded > 1 && element("span", `score ${TONES.get(entry.group.solved)}`, scoreOf(entry.group)),
    ),
    search.mark(element("span", "title", withFormulas(title))),
    snippet && search.mark(element("span", "snippet", snippet)),
    element(
      "span", "facts", sizesOf(entry, sort).join(" · "),
      failures.length && element("span", "failures", failures.join(", ")),
    ),
  );
  made.dataset.index = entry.index;
  return made;
}
