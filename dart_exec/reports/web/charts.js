// Draws bar charts of the entries that the filters leave.

const MOST_BARS = 12;

// Each value with how often it occurs, the most frequent first.
function tally(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]);
}

// A bar has a `label`, a `share` of the full width and a `value`, and may have a `tone` and `onClick`.
function chart(title, unit, bars) {
  if (!bars.length) return null;
  const caption = element("figcaption", "", title, element("span", "unit", unit));
  const made = element("figure", "", caption);
  for (const { label, share, value, tone = TONES.get(label) ?? "", onClick } of bars) {
    const bar = element("div", `bar ${tone}`);
    bar.style.width = `${100 * share}%`;
    const name = onClick ? button("quiet", onClick, label) : element("span", "", label);
    made.append(name, bar, element("span", "value", value));
  }
  return made;
}

function countChart(title, unit, counts, more = () => ({})) {
  const most = Math.max(...counts.map(([, n]) => n));
  const bars = counts.map(([label, n]) => ({ label, share: n / most, value: figure(n), ...more(label) }));
  return chart(title, unit, bars);
}

// Groups by powers of two, since lengths and times have long tails.
function grouped(entries, size) {
  const groups = [];
  for (const entry of entries.filter((each) => each[size] !== undefined)) {
    (groups[Math.floor(Math.log2(Math.max(entry[size], 0.5))) + 1] ??= []).push(entry);
  }
  const label = (n) => {
    const [low, high] = [Math.floor(2 ** (n - 1)), 2 ** n];
    if (size === "seconds") return `${figure(low)}–${figure(high)} s`;
    return n < 2 ? figure(low) : `${figure(low)}–${figure(high - 1)}`;
  };
  return groups.flatMap((group, n) => [[label(n), group]]);
}

function accuracyChart(entries) {
  const graded = entries.filter(({ verdict }) => verdict === "right" || verdict === "wrong");
  const bars = grouped(graded, "cells").map(([label, group]) => {
    const share = group.filter(({ verdict }) => verdict === "right").length / group.length;
    return { label, share, value: `${Math.round(100 * share)}% of ${figure(group.length)}` };
  });
  return chart("Accuracy by number of cells", "right, of graded transcripts", bars);
}

// `choose(filter, value)` is called when a bar's label is clicked.
function charts(entries, choose) {
  const filterChart = (title, unit, filter, tone, values = entries.flatMap(VALUES[filter])) => {
    const counts = tally(values);
    const cut = counts.length > MOST_BARS ? ` (the top ${MOST_BARS} of ${counts.length})` : "";
    const more = (label) => ({ tone, onClick: () => choose(filter, label) });
    return countChart(title + cut, unit, counts.slice(0, MOST_BARS), more);
  };
  const sizeChart = (title, size) =>
    countChart(title, "transcripts", grouped(entries, size).map(([label, all]) => [label, all.length]));
  return [
    filterChart("Verdicts", "transcripts", "verdict"),
    filterChart("Problems", "problems", "solved", undefined, groupsOf(entries).flatMap((each) => each.solved || [])),
    filterChart("Failures", "cells", "failure", "bad"),
    filterChart("Statuses", "ends, cells or outputs", "status"),
    accuracyChart(entries) ?? sizeChart("Number of cells", "cells"),
    sizeChart("Length in tokens", "tokens"),
    sizeChart("Time in seconds", "seconds"),
  ].filter(Boolean);
}
