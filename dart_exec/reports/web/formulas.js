// Typesets LaTeX with KaTeX. A formula is typeset whole, or else shown as its source.

const FORMULA = new RegExp(
  [
    /\$\$(?<display>(?:[^$\\]|\\[^]){1,4000})\$\$/,
    /(?<!\\)\\\[(?<bracketed>[^]{1,4000}?)\\\]/,
    /\\\((?<inline>[^]{1,1000}?)\\\)/,
    // Match inline `$...$`, but not the text between two prices, as in "$5 or $6".
    /(?<!\\)\$(?<dollars>(?![\s$])(?:[^$\\\n]|\\.){1,1000})(?<!\s)\$(?!\d)/,
    /(?<!\\)\$ (?<padded>(?:[^$\\\n]|\\.){1,1000}) \$(?!\d)/,
    /(?<environment>\\begin\{(?<name>[a-zA-Z]+\*?)\}[^]{1,4000}?\\end\{\k<name>\})/,
    /(?<box>\\boxed\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\}){1,1000}\})/,
  ].map((each) => each.source).join("|"),
);
const NEEDS_DISPLAY = /\\begin\{(?:align|alignat|gather|equation|split|CD)\*?\}|\\tag\b/;
// In plain text these are whole exponents. LaTeX would raise only their first character.
const PLAIN_POWER = /\^\s*(?:\d\.?\d|[-+][\w(]|\()/;

function typeset(latex, source, isDisplay) {
  if (PLAIN_POWER.test(latex)) return element("span", "latex", source);
  const made = element("span", "formula");
  made.title = source;
  try {
    // To LaTeX a bare % begins a comment, which would hide the rest of the line.
    katex.render(latex.replace(/\\[^]|%/g, (found) => (found === "%" ? "\\%" : found)), made, {
      displayMode: isDisplay || NEEDS_DISPLAY.test(latex),
      strict: "ignore",
      maxSize: 20,
      // KaTeX would draw a link, an image or HTML as the command's name, without its arguments.
      trust() { throw new Error("not mathematics"); },
    });
    return made;
  } catch {
    return element("span", "latex", source);
  }
}

function formula(match) {
  const { display, bracketed, environment, inline, dollars, padded, box } = match.groups;
  const apart = display ?? bracketed ?? environment;
  return typeset(apart ?? inline ?? dollars ?? padded ?? box, match[0], apart !== undefined);
}

// Plain text with its formulas typeset.
function withFormulas(text) {
  const made = element("span");
  let position = 0;
  for (const match of text.matchAll(new RegExp(FORMULA, "g"))) {
    made.append(text.slice(position, match.index), formula(match));
    position = match.index + match[0].length;
  }
  made.append(text.slice(position));
  return made;
}

// An answer is LaTeX without delimiters, unless it has its own, or has no command or brace.
function answerText(text) {
  const hasDelimiters = /(?<!\\)\$|\\[([]/.test(text);
  return hasDelimiters || !/\\|[\^_]\{/.test(text) ? withFormulas(text) : typeset(text, text, false);
}
