// Small helpers for building the page. A user's text only ever becomes a text node.

const CLASS_HUES = [260, 50, 150, 350, 300, 205, 95, 22, 125, 325];
const KEYED_CLASSES = 9;
const TOAST_MILLISECONDS = 4000;

const byId = id => document.getElementById(id);
const number = value => value.toLocaleString("en");
const percent = share => `${Math.round(100 * share)}%`;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Make an element with these properties and children. Children that are false are left out. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/** Wrap a user's name for something. If it runs from right to left, its neighbours stay put. */
function named(name) {
  return element("bdi", {}, name);
}

/** Replace an element's children, unless they would look the same. That keeps focus and hover. */
function fill(parent, ...children) {
  const fresh = element("div", {}, ...children);
  if (fresh.innerHTML !== parent.innerHTML) parent.replaceChildren(...fresh.childNodes);
}

/** Give an element the colour of the class at this position. */
function coloured(target, position) {
  target.style.setProperty("--hue", CLASS_HUES[position % CLASS_HUES.length] ?? 0);
  return target;
}

/** Make the badge that shows a class's colour and its key. */
function keyBadge(position) {
  const key = position < KEYED_CLASSES && String(position + 1);
  return coloured(element("span", { className: "key" }, key || "\u00a0"), position);
}

let toastTimer = null;

/** Show a message for a few seconds. */
function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), TOAST_MILLISECONDS);
}
