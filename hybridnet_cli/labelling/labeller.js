"use strict";
const byId = id => document.getElementById(id);
const { table, classes, digests, cards, missing, copied } = JSON.parse(byId("data").textContent);
const [header, ...rows] = table;
const KEYS = "123456789abcdefghijklmnopqrstuvwxyz";
const MOVES = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The work, and how the browser keeps it.

function fingerprint(value) {
  let hash = 0;
  for (const letter of JSON.stringify(value)) hash = (hash * 31 + letter.codePointAt(0)) % (2 ** 47 - 115);
  return hash;
}

// The work is stored under a hash of the whole table. The classes' keyboard keys are stored under a
// hash of the paths alone, so that they stay the same from round to round. Each new label is also
// kept under its image's digest, for a page that is made again after the images have moved.
const WORK = `hybridnet work ${fingerprint([digests, rows.map(row => row.slice(0, 2))])}`;
const SLOTS = `hybridnet keys ${fingerprint(rows.map(row => row[0]).sort())}`;
const SAVED = `${WORK} saved`;
const BY_DIGEST = "hybridnet labels";
let remembered = true;

function recall(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

function remember(key, value) {
  try {
    localStorage.setItem(key, JSON.stringify(value));
  } catch {
    remembered = false;  // Storage is full or forbidden.
  }
}

function addClass(slots, name) {
  if (!slots.includes(name)) slots[slots.includes("") ? slots.indexOf("") : slots.length] = name;
}

// slots: the class of each key. A removed class leaves a blank, so that no other key changes.
// renamed: what each of the table's classes is called now. given: the labels given here, by row.
// earlier: the labels that were given on other pages, by digest.
function freshWork(slots, earlier) {
  for (const name of classes) addClass(slots, name);
  const given = {};
  digests.forEach((digest, row) => {
    const [before, after] = earlier[digest] ?? [];
    if (before !== rows[row][1]) return;
    given[row] = after;
    if (after) addClass(slots, after);
  });
  return { slots, renamed: [...classes], given };
}

let work = recall(WORK) ?? freshWork(recall(SLOTS) ?? [], recall(BY_DIGEST) ?? {});
let saved = recall(SAVED);
let current = cards[0];
const undoable = [];
const classNumbers = new Map(classes.map((name, number) => [name, number]));

const nameNow = name => work.renamed[classNumbers.get(name)] ?? "";
const labelOf = row => work.given[row] ?? nameNow(rows[row][1]);
const guessOf = card => card.row in work.given ? "" : nameNow(card.guess);
const differences = () => rows.flatMap((cells, row) => labelOf(row) === cells[1] ? [] : [[row, labelOf(row)]]);
const isUnsaved = () => (saved?.labels ?? fingerprint([])) !== fingerprint(differences());

function keep() {
  remember(WORK, work);
  remember(SLOTS, work.slots);
  const byDigest = recall(BY_DIGEST) ?? {};
  for (const digest of digests) delete byDigest[digest];
  for (const [row, label] of differences()) if (digests[row]) byDigest[digests[row]] = [rows[row][1], label];
  remember(BY_DIGEST, byDigest);
  draw();
}

function change(edit) {
  undoable.push({ work: structuredClone(work), card: current });
  edit();
  keep();
}

function undo() {
  const last = undoable.pop();
  if (!last) return;
  work = last.work;
  keep();
  if (last.card?.article.hidden) filter("all");
  choose(last.card);
}

// Classes.

// hybridnet takes "Cat" for "cat", though the letters of an alphabet may differ by case.
function spelling(typed, except) {
  const name = typed.trim().normalize();
  const isSame = other => other !== except && name.length > 1 && other.toLowerCase() === name.toLowerCase();
  return work.slots.find(isSame) ?? name;
}

// Rename a class. If `to` is another class, the two are merged. If it is empty, the class is removed.
function rename(from, to) {
  if (from === to) return;
  change(() => {
    work.slots[work.slots.indexOf(from)] = work.slots.includes(to) ? "" : to;
    work.renamed = work.renamed.map(name => name === from ? to : name);
    for (const row in work.given) if (work.given[row] === from) work.given[row] = to;
  });
}

// A name changes as soon as its field is left, so that closing the dialog loses nothing.
function editorLine(name) {
  const input = element("input", { value: name, ariaLabel: `Name of ${name}` });
  const count = rows.filter((_, row) => labelOf(row) === name).length;
  const dissolveInto = other => {
    rename(name, other);
    byId("editor").querySelector("button").focus();
    drawEditor();
  };
  input.onchange = () => {
    const typed = spelling(input.value, name) || name;
    if (typed !== name && work.slots.includes(typed)) return dissolveInto(typed);
    rename(name, typed);
    name = typed;
    Object.assign(input, { value: name, ariaLabel: `Name of ${name}` });
  };
  const remove = element("button", { onclick: () => dissolveInto("") }, "Remove");
  return element("div", { className: "line" }, input, remove, `${count} labelled`);
}

function drawEditor() {
  byId("edits").replaceChildren(...work.slots.filter(Boolean).map(editorLine));
}

// Cards.

const picturesOf = card => card.pictures.map(src => element("img", { src, alt: rows[card.row][0] }));
const shownCards = () => cards.filter(card => !card.article.hidden);

function makeCard(card) {
  const path = rows[card.row][0], twins = card.pictures.length > 1;
  const name = path.split("/").slice(-2).join("/") + (twins ? " (on the left)" : "");
  card.label = element("p", { className: "label" });
  card.hint = element("p");
  card.article = element("article", { className: twins ? "twins" : "", ondblclick: zoom },
    element("div", { className: "pictures" }, ...picturesOf(card)),
    card.label, card.hint, element("p", {}, card.remark),
    element("p", { className: "path", title: path }, name));
  card.article.onfocus = () => {
    current = card;
    drawChoice();
  };
  return card.article;
}

function choose(card) {
  if (!card) return;
  card.article.style.scrollMargin = `${byId("bar").offsetHeight + 8}px 0 8px`;
  card.article.focus({ preventScroll: true });
  card.article.scrollIntoView({ block: "nearest" });
}

function move(step) {
  const shown = shownCards();
  choose(shown[shown.indexOf(current) + step] ?? current);
}

// The nearest card in the row above or below.
function moveRow(step) {
  const { offsetTop, offsetLeft } = current.article;
  const distance = ({ article }) => 1000 * Math.abs(article.offsetTop - offsetTop) + Math.abs(article.offsetLeft - offsetLeft);
  const beyond = shownCards().filter(card => Math.sign(card.article.offsetTop - offsetTop) === step);
  choose(beyond.sort((a, b) => distance(a) - distance(b))[0] ?? current);
}

function isInSight(card) {
  const { top, bottom } = card.article.firstChild.getBoundingClientRect(), middle = (top + bottom) / 2;
  return byId("bar").getBoundingClientRect().bottom <= middle && middle <= innerHeight;
}

// A picture that is out of sight is brought back, not labelled.
function give(label) {
  if (!current) return;
  if (!isInSight(current)) return choose(current);
  change(() => { work.given[current.row] = label; });
  move(1);
}

function filter(value) {
  byId("filter").value = value;
  for (const card of cards) {
    const views = ["all", card.earlier ? "earlier" : "round", `class ${labelOf(card.row)}`];
    card.article.hidden = !views.includes(value);
  }
  current = shownCards().find(card => !(card.row in work.given)) ?? shownCards()[0];
  drawChoice();
}

function zoom() {
  if (!current) return;
  const path = rows[current.row][0];
  byId("original").hidden = !/^\/.*\.(png|jpe?g|bmp|gif|webp)$/i.test(path) || /\.zip\//i.test(path);
  byId("original").href = `file://${path.toWellFormed().split("/").map(encodeURIComponent).join("/")}`;
  byId("large").className = "";
  byId("large").replaceChildren(...picturesOf(current));
  byId("zoom").showModal();
}

// Drawing.

function drawChoice() {
  for (const card of cards) {
    card.article.ariaCurrent = card === current;
    card.article.tabIndex = card === current ? 0 : -1;
  }
  for (const button of byId("classes").children) {
    button.ariaPressed = Boolean(current) && button.value === labelOf(current.row);
  }
}

function drawStatus() {
  const round = cards.filter(card => !card.earlier), unsaved = isUnsaved();
  const done = round.filter(card => card.row in work.given).length;
  let note = saved ? `Saved to your downloads at ${saved.time}.` : "";
  if (unsaved) note = remembered ? "Kept in this browser; not saved yet." : "This browser keeps nothing: save before you leave.";
  Object.assign(byId("progress"), { max: round.length || 1, value: done });
  byId("status").textContent = `${done} of ${round.length} done. ${note}`;
  byId("status").className = saved && !unsaved ? "saved" : "";
  byId("undo").disabled = !undoable.length;
}

function draw() {
  const names = work.slots.filter(Boolean), view = byId("filter").value;
  const button = (value, key) => element("button", { value, onclick: () => give(value) },
    key ? element("kbd", {}, key) : "", ` ${value || "no label"}`);
  byId("classes").replaceChildren(...names.map(name => button(name, KEYS[work.slots.indexOf(name)])), button("", "0"));
  byId("names").replaceChildren(...names.map(name => new Option(name, name)));

  const views = [["this round", "round"], ["all pictures", "all"]];
  if (cards.some(card => card.earlier)) views.push(["labelled earlier", "earlier"]);
  views.push(...names.map(name => [`class ${name}`, `class ${name}`]));
  byId("filter").replaceChildren(...views.map(([text, value]) => new Option(text, value, false, value === view)));
  if (byId("filter").value !== view) filter("round");

  for (const card of cards) {
    card.label.textContent = labelOf(card.row) || "no label";
    card.hint.textContent = guessOf(card) && `guess: ${guessOf(card)}`;
    card.article.classList.toggle("done", card.row in work.given);
  }
  drawChoice();
  drawStatus();
}

// Saving.

// Text that would be taken for a formula, a whole number or a missing value gets an apostrophe,
// which hybridnet takes off again. In the user's other columns, only a formula does.
function cell(text, column) {
  const formula = /^'*\s*[=+\-@]/.test(text) && !/^([+-]?[0-9]+(\.[0-9]+)?|[+-])$/.test(text);
  const misread = new RegExp(`^(?:${missing})$`).test(text) || (text.includes(".") && Number.isInteger(Number(text)));
  const guard = formula || (misread && !copied.includes(header[column])) ? "'" : "";
  return `"${(guard + text).replaceAll('"', '""')}"`;
}

function save() {
  const labelled = rows.map((cells, row) => cells.with(1, labelOf(row)));
  const lines = [header, ...labelled].map(cells => cells.map(cell).join(",") + "\r\n");
  const href = URL.createObjectURL(new Blob(["\ufeff", lines.join("")], { type: "text/csv" }));
  element("a", { href, download: "labels.csv" }).click();
  saved = { labels: fingerprint(differences()), time: new Date().toLocaleTimeString() };
  remember(SAVED, saved);
  drawStatus();
}

// Keys and buttons.

function actionOf({ key, ctrlKey, metaKey, altKey, repeat, target }) {
  const isCommand = ctrlKey || metaKey;
  if (isCommand && key === "s") return save;
  if (document.querySelector("dialog[open]")) return;
  if (key === "Escape") return () => choose(current);
  if (target === byId("name")) return;
  if (isCommand) return key === "z" ? undo : undefined;
  if (altKey || !current) return;
  if (key === "/") return () => byId("name").focus();
  if (key in MOVES && target.matches("input, select")) return;
  if (key === "ArrowUp" || key === "ArrowDown") return () => moveRow(MOVES[key]);
  if (key in MOVES) return () => move(MOVES[key]);
  if (repeat) return;  // A key that is held down would label pictures unseen.
  if (key === "0") return () => give("");
  const name = work.slots[[...KEYS].indexOf(key.toLowerCase())];
  if (name) return () => give(name);
  if (target.closest("button, summary, a, select")) return;
  if (key === " ") return zoom;
  if (key === "Enter") return () => guessOf(current) ? give(guessOf(current)) : move(1);
}

onkeydown = event => {
  const action = event.isComposing ? undefined : actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
};

// A new name adds a class. A known one labels the picture, which serves classes that have no key.
byId("add").onsubmit = event => {
  event.preventDefault();
  const name = spelling(byId("name").value);
  byId("name").value = "";
  if (name && !work.slots.includes(name)) return change(() => addClass(work.slots, name));
  choose(current);
  if (name) give(name);
};
byId("edit").onclick = () => {
  drawEditor();
  byId("editor").showModal();
};
byId("reset").onclick = () => {
  change(() => { work = freshWork([], {}); });
  byId("editor").close();
};
byId("save").onclick = save;
byId("undo").onclick = undo;
byId("enlarge").onclick = zoom;
byId("large").onclick = () => byId("large").classList.toggle("closer");
byId("zoom").onclose = byId("editor").onclose = () => choose(current);
byId("filter").onchange = event => filter(event.target.value);
byId("brightness").oninput = event => document.body.style.setProperty("--brightness", event.target.value);

// Another tab shows the same table.
onstorage = event => {
  if (event.key !== WORK && event.key !== SAVED) return;
  work = recall(WORK) ?? work;
  saved = recall(SAVED);
  undoable.length = 0;
  draw();
};
onbeforeunload = event => { if (!remembered && isUnsaved()) event.preventDefault(); };

history.scrollRestoration = "manual";
byId("cards").replaceChildren(...cards.map(makeCard));
draw();
if (work.slots.some(Boolean)) choose(current);
else byId("name").focus();
