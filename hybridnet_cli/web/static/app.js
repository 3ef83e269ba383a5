// The state of the page, and the changes that the user can make.

// Of the images that are offered, one in so many is picked at random to measure the model.
const RANDOM_EVERY = 3;

let state = null; // the server's last answer
let cards = new Map(); // by path, what the server last said of an image
let view = "label";
const pageSizes = { label: 12, guesses: 24, doubts: 12, all: 24 };
let list = null; // in every view but the first: which list is shown, and from where
let wantedList = null; // the part of a list that has been asked for
let listTotal = 0;
let randomPaths = new Set(); // those on the page that measure the model
let earlierPages = []; // of the first view, for undoing
let confirmed = new Set(); // the paths on the page that the user has dealt with
let movesToNextClass = false; // if the list of guesses that is awaited is empty
let awaitsJob = false;
let unsavedCount = 0; // of the changes that a failed connection has lost
const heldGuesses = new Map(); // by path, the guesses that the selected images show
const preloaded = document.createElement("div"); // It is never shown.

const grid = new Grid(byId("pictures"), { onSelect: render, onZoom: openZoom });
const connection = new Connection({
  question: () => ({ paths: grid.paths, ...(wantedList && { list: wantedList }) }),
  onAnswer: takeAnswer,
  onFailure: showStopped,
});

const classNames = () => state.classes.map(({ name }) => name);

/** Return what is known of an image, as it will be once the pending changes are saved. */
function cardOf(path) {
  const card = { ...cards.get(path) };
  for (const change of connection.pending) {
    if (change.labels && Object.hasOwn(change.labels, path)) {
      card.label = change.labels[path];
      card.is_accepted_guess = change.do === "accept";
      card.is_skipped = false;
    }
    if (change.paths?.includes(path)) card.is_skipped = true;
  }
  // A guess must not change just as the user agrees with it.
  if (grid.selection.includes(path) && card.guess) {
    if (!classNames().includes(heldGuesses.get(path))) heldGuesses.set(path, card.guess);
    card.guess = heldGuesses.get(path);
  } else {
    heldGuesses.delete(path);
  }
  // To see the model's answer would sway the label by which the model is measured.
  if (randomPaths.has(path)) {
    card.guess = "";
    if (card.is_accepted_guess) card.label = "";
  }
  return card;
}

/** Tell whether an image on the page still needs the user. */
function needsUser(path) {
  const card = cardOf(path);
  if (card.error) return false;
  if (view === "doubts") return !confirmed.has(path);
  return !card.label && !(view === "label" && card.is_skipped);
}

// Answers from the server.

function takeAnswer(answer, question) {
  const addedCount = state ? answer.image_count - state.image_count : 0;
  const isFirst = !state;
  state = answer;
  byId("stopped").close();
  if (addedCount > 0) toast(`Found ${counted(addedCount, "new image")} in the folder.`);

  const known = new Map(grid.paths.map(path => [path, cards.get(path)]));
  for (const path of question.paths) {
    known.set(path, { ...cards.get(path), path, error: "It is no longer in the folder." });
  }
  for (const card of [...answer.random, ...answer.useful, ...answer.cards, ...(answer.list?.cards ?? [])]) {
    known.set(card.path, card);
  }
  cards = known;
  const hasLostImages = answer.cards.length < question.paths.length;

  if (question.list && question.list === wantedList) takeList(answer.list);
  else if (view === "label" && !grid.paths.length) showNextPage();
  else if (view !== "label" && (!grid.paths.length || hasLostImages)) wantedList ??= list;
  if (view === "label") preloadNextPage();
  if (awaitsJob && !answer.job?.is_running && !connection.pending.length) {
    awaitsJob = false;
    byId("job").showModal();
  }
  render();
  if (isFirst) byId(state.classes.length < 2 ? "new-name" : "pictures").focus();
}

function takeList({ cards: listed, start, total }) {
  list = { ...wantedList, start };
  wantedList = null;
  listTotal = total;
  showPage(listed.map(({ path }) => path));
  const isClassDone = movesToNextClass && !total;
  movesToNextClass = false;
  if (isClassDone && firstGuessedClass() !== list.name) openList("guesses", firstGuessedClass());
}

function showStopped(lostCount) {
  unsavedCount += lostCount;
  const exception = unsavedCount ? `, except perhaps for your last ${counted(unsavedCount, "change")}` : "";
  byId("stopped-text").textContent = `Your labels are saved${exception}.`;
  render();
  byId("stopped").showModal();
}

// Pages.

function showPage(paths, random = new Set()) {
  randomPaths = random;
  confirmed = new Set();
  grid.show(paths, pageSizes[view]);
}

/** Mix the most useful images with the next ones of the random sample. */
function nextPage(leaveOut) {
  const waiting = listed => listed.map(({ path }) => path).filter(path => !leaveOut(path));
  const random = waiting(state.random);
  const size = pageSizes.label;
  const randomCount = Math.ceil(size / RANDOM_EVERY);
  const useful = waiting(state.useful).filter(path => !random.slice(0, randomCount).includes(path));
  const chosen = useful.slice(0, size - Math.min(randomCount, random.length));
  const others = random.filter(path => !chosen.includes(path)).slice(0, size - chosen.length);
  return { paths: [...chosen, ...others], random: new Set(others) };
}

function showNextPage() {
  if (grid.paths.length) earlierPages.push({ paths: grid.paths, random: randomPaths, cards });
  const isDone = path => connection.pending.some(change => change.paths?.includes(path) || change.labels?.[path]);
  const { paths, random } = nextPage(isDone);
  showPage(paths, random);
}

function preloadNextPage() {
  const { paths } = nextPage(path => grid.paths.includes(path));
  fill(preloaded, ...paths.map(path => element("img", { src: pictureAddress(cards.get(path)) })));
}

function openList(kind, name = "", start = 0) {
  wantedList = list = { kind, name, start, size: pageSizes[view] };
  showPage([]);
  connection.ask();
  render();
}

function openView(name) {
  view = name;
  list = wantedList = null;
  earlierPages = [];
  showPage([]);
  if (view === "label") showNextPage();
  else if (view === "guesses") openList("guesses", firstGuessedClass());
  else openList(view);
  render();
  byId("pictures").focus();
}

function firstGuessedClass() {
  return (state.classes.find(({ guessed }) => guessed) ?? state.classes[0])?.name ?? "";
}

/** Move to the next image that needs the user, or to a new page if none is left. */
function advance() {
  const count = grid.paths.length;
  const last = grid.paths.indexOf(grid.selection.at(-1));
  const following = grid.paths.map((_, step) => (last + 1 + step) % count);
  const next = following.find(index => needsUser(grid.paths[index]));
  if (view === "all") grid.moveTo(last + 1);
  else if (next !== undefined) grid.moveTo(next);
  else if (view === "label") showNextPage();
  else {
    movesToNextClass = view === "guesses";
    openList(list.kind, list.name, list.start);
  }
  render();
}

// Changes.

/** Send a change, and show it at once. If it is refused, say why. */
async function change(edit) {
  const result = connection.send(edit);
  render();
  const { error } = await result;
  if (error) toast(`Not saved. ${error}`);
}

/** Give each readable one of these images the label that `labelOf` returns, if it returns one. */
function labelImages(paths, action, labelOf) {
  const readable = paths.map(cardOf).filter(card => !card.error);
  const entries = readable.map(card => [card.path, labelOf(card)]).filter(([, label]) => label);
  if (!entries.length) return;
  for (const [path] of entries) confirmed.add(path);
  change({ do: action, labels: Object.fromEntries(entries) });
  advance();
}

function giveLabel(name) {
  if (name !== undefined) labelImages(grid.selection, "label", () => name);
}

/** Confirm labels, or take guesses. Only a guess that was judged on its own is the user's label. */
function agree(paths) {
  if (view === "doubts") labelImages(paths, "label", card => card.label);
  else if (view === "label" && paths.length === 1) labelImages(paths, "label", card => !card.label && card.guess);
  else labelImages(paths, "accept", card => !card.label && shownGuess(card));
}

/** Return the guess that the page shows. In a list of one class's guesses it does not change. */
function shownGuess(card) {
  return view === "guesses" ? list.name : card.guess;
}

function skipSelection() {
  const paths = grid.selection.filter(path => !cardOf(path).label);
  if (view !== "label" || !grid.paths.length) return;
  if (paths.length) change({ do: "skip", paths });
  advance();
}

function clearSelection() {
  const paths = grid.selection.filter(path => cardOf(path).label);
  if (paths.length) change({ do: "label", labels: Object.fromEntries(paths.map(path => [path, ""])) });
}

async function undo() {
  const { error, undone, paths } = await connection.send({ do: "undo" });
  toast(error ?? `Undid ${undone}.`);
  if (!paths?.length) return;
  for (const path of paths) confirmed.delete(path);
  const earlier = earlierPages.findLastIndex(page => page.paths.includes(paths[0]));
  if (!grid.paths.includes(paths[0]) && earlier >= 0) {
    const [page] = earlierPages.splice(earlier);
    cards = new Map([...page.cards, ...cards]);
    showPage(page.paths, page.random);
    connection.ask();
  }
  if (grid.paths.includes(paths[0])) grid.select(paths);
  else if (list) openList(list.kind, list.name, list.start);
  render();
}

async function addClass() {
  const field = byId("new-name");
  const name = field.value;
  if (!name.trim() && state.classes.length) {
    byId("pictures").focus();
    return;
  }
  field.value = "";
  const { error } = await connection.send({ do: "add", name });
  byId("add-error").textContent = error ?? "";
  if (error && !field.value) field.value = name;
  byId("classes").lastElementChild?.scrollIntoView({ block: "nearest" });
}

async function startJob(name) {
  if (!state.job?.is_running) {
    const { error } = await connection.send({ do: name });
    if (error) toast(error);
  }
  awaitsJob = true;
  byId("job").showModal();
}

function openZoom() {
  if (!grid.paths.length) return;
  grid.moveTo(grid.cursor);
  byId("zoom-frame").classList.remove("magnified");
  byId("zoom").showModal();
  render();
}
