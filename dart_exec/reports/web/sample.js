// Shows one transcript. A `view` has the `search`, the switches `isSource` and `showsThoughts`,
// and `open`, which goes to another entry.

const LONGEST_ANSWER = 1000;
const MOST_SIBLINGS = 128;
// Less than this of a step, at the top of the view, is not what the reader is reading.
const SLIVER_PIXELS = 60;

function transcript(entry, view) {
  const title = view.search.mark(element("span", "", entry.id ?? entry.place));
  const statuses = tally(entry.statuses).map(([name, n]) => (n > 1 ? `${name} ×${n}` : name));
  const facts = [entry.id && entry.place, ...sizesOf(entry), ...statuses, ...factsOf(entry)];
  return [
    element("h2", "", badge(entry.verdict), title),
    view.search.mark(element("p", "facts", facts.filter(Boolean).join(" · "))),
    siblings(entry, view),
    answers(entry, view),
    entry.problem && passage({ role: "problem", text: entry.problem }, view),
    ...entry.steps.map((step) => (step.png ? picture : step.role ? passage : cell)(step, view)),
  ].filter(Boolean);
}

// A button for each sample of the entry's problem, or for the nearest if there are very many.
function siblings(entry, view) {
  const { samples, graded } = entry.group;
  if (samples.length < 2 && graded < 2) return null;
  const first = Math.max(0, Math.min(samples.indexOf(entry) - MOST_SIBLINGS / 2, samples.length - MOST_SIBLINGS));
  const buttons = samples.slice(first, first + MOST_SIBLINGS).map((each, n) => {
    const made = button(TONES.get(each.verdict), () => view.open(each), `${first + n + 1}`);
    made.title = [each.place, each.verdict, shortened(each.answer ?? "", 80)].filter(Boolean).join(" · ");
    made.ariaCurrent = each === entry ? "true" : null;
    return made;
  });
  const heading = graded ? `This problem: ${scoreOf(entry.group)}` : "This problem's samples";
  return element("div", "siblings", element("span", "facts", heading), ...buttons);
}

function picture({ png, width, height }) {
  const src = `data:image/png;base64,${png}`;
  return Object.assign(element("img", "picture"), { src, width, height, alt: "A figure" });
}

function answers({ answer, references = [] }, view) {
  if (answer === undefined && !references.length) return null;
  const value = (text) => {
    if (text.length > LONGEST_ANSWER) return element("dd", "", excerpt("verbatim", text, view.search));
    return view.search.mark(element("dd", "", view.isSource ? text : answerText(text)));
  };
  const given = answer === undefined ? element("dd", "facts", "none") : value(answer);
  return element(
    "dl", "answers",
    element("div", "answer", element("dt", "", "Answer"), given),
    references.length &&
      element("div", "reference", element("dt", "", "Reference"), ...references.map(value)),
  );
}

function passage({ role, text }, view) {
  const name = element("span", "role", role);
  const content = () => prose(text, role === "note" ? { ...view, isSource: true } : view);
  const isFolded = ["thought", "system", "developer"].includes(role);
  const size = element("span", "size", counted(text.length, "character"));
  const start = element("span", "start", shortened(text.trim(), 200));
  const isOpen = (role === "thought" && view.showsThoughts) || view.search.isIn(text);
  const made = isFolded
    ? folded("passage", [name, size, start], content, isOpen)
    : element("section", "passage", element("h3", "", name), content());
  made.dataset.role = role;
  return made;
}

const topOfView = () => byId("tools").getBoundingClientRect().bottom;
const boxOf = (node) => node.getBoundingClientRect();

// Calls `redraw`, which keeps the number of steps, and scrolls back to the step that was being read.
function keepingPlace(redraw) {
  const steps = byId("transcript").children;
  const inView = [...steps].filter((each) => boxOf(each).bottom > topOfView() + SLIVER_PIXELS && boxOf(each).top < innerHeight);
  const read = inView.find((each) => each === document.activeElement) ?? inView[0];
  if (!read || !byId("sample").scrollTop) return redraw();
  const [index, { top, height }] = [[...steps].indexOf(read), boxOf(read)];
  redraw();
  // Of a step whose height has changed, the same share stays above the view.
  const now = boxOf(steps[index]);
  const above = Math.max(0, topOfView() - top);
  byId("sample").scrollTop += now.top - (top + above - (above * now.height) / height);
}

// Where a cell shows its trouble: the exception's line, the first difference, or its output's end.
function faultIn(cell) {
  const named = [...cell.querySelectorAll(".traceback b")].at(-1) ?? cell.querySelector("del, ins");
  return named ? named.getClientRects()[0] ?? boxOf(named) : new DOMRect(0, boxOf(cell).bottom);
}

let jumpedTo;

// Scrolls to the next trouble below the top of the view, or else to the first of all.
function jumpToTrouble() {
  const cells = [...byId("transcript").querySelectorAll(".trouble")];
  const below = cells.filter((each) => faultIn(each).bottom > topOfView());
  // The cell of the last jump is passed over, unless the reader has scrolled back up since.
  const isInView = jumpedTo && faultIn(jumpedTo).top < innerHeight;
  jumpedTo = below[isInView ? below.indexOf(jumpedTo) + 1 : 0] ?? cells[0];
  if (!jumpedTo) return;
  jumpedTo.tabIndex = -1;
  jumpedTo.focus({ preventScroll: true });
  jumpedTo.scrollIntoView();
  // A long cell does not fit, and its trouble matters more than its first lines.
  byId("sample").scrollTop += Math.max(0, faultIn(jumpedTo).bottom - 0.85 * innerHeight);
}
