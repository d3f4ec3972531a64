"use strict";
// What every other script needs. Data enters the page through `element`, which takes it as text.

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

function button(className, onClick, ...children) {
  const made = element("button", className, ...children);
  made.type = "button";
  made.addEventListener("click", onClick);
  return made;
}

// Its content is made when it is first opened, because a long transcript has many of these.
function folded(className, heading, content, isOpen) {
  const made = element("details", className, element("summary", "", ...heading));
  made.open = isOpen;
  if (isOpen) made.append(content());
  else made.addEventListener("toggle", () => made.append(content()), { once: true });
  return made;
}

function textNodes(root) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  return nodes;
}

const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const figure = (n) => NUMBER.format(n);
const counted = (n, noun) => `${figure(n)} ${noun}${n === 1 ? "" : "s"}`;
const shortened = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);

const TONES = new Map([
  ["right", "good"], ["same", "good"], ["same but for form", "good"],
  ["always right", "good"], ["sometimes right", "unsure"], ["never right", "bad"],
  ["not checked", "unsure"], ["not repeatable", "unsure"],
  ["wrong", "bad"], ["different", "bad"], ["bad row", "bad"],
]);
const badge = (text, tone = TONES.get(text) ?? "") => element("span", `badge ${tone}`, text);
