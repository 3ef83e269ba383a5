// The keys and the buttons.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
// A second click that comes sooner than this is a double click, and must not label a second image.
const DOUBLE_CLICK_MILLISECONDS = 350;

let lastClickTime = 0;

function focusPictures() {
  byId(byId("zoom").open ? "zoom-frame" : "pictures").focus();
}

/** Select only the image so many places on, and give the keys to the pictures. */
function selectOnly(offset) {
  grid.moveBy(offset, 0, false);
  focusPictures();
  render();
}

/** Have a button do something, and then hand the keys back to the pictures. */
function onPress(id, action) {
  byId(id).onclick = event => {
    if (isDoubleClick(event)) return;
    action();
    if (!document.querySelector("dialog[open]:not(#zoom)")) focusPictures();
    render();
  };
}

function isDoubleClick(event) {
  const isDouble = event.detail > 1 && event.timeStamp - lastClickTime < DOUBLE_CLICK_MILLISECONDS;
  lastClickTime = event.timeStamp;
  return isDouble;
}

function onClassClick(event) {
  const button = event.target.closest("button");
  if (button?.matches(".edit")) {
    editClass(button.value, state.classes, edit => connection.send(edit));
  } else if (button && !isDoubleClick(event)) {
    giveLabel(button.value);
    focusPictures();
  }
}

function turnPage(direction) {
  if (!list || byId(direction < 0 ? "previous" : "next").disabled) return;
  // The images that were dealt with have left the list, and the others have moved up.
  const stay = view === "all" ? list.size : grid.paths.filter(needsUser).length;
  openList(list.kind, list.name, Math.max(0, list.start + (direction < 0 ? -list.size : stay)));
}

/** Return what a key does, if anything. */
function actionFor(event) {
  const isOnPictures = event.target.matches("#pictures, #zoom-frame, body");
  const isZoomed = byId("zoom").open;
  const key = event.key;
  if (event.ctrlKey || event.metaKey) {
    if (key.toLowerCase() === "z" && !event.shiftKey) return undo;
    return key.toLowerCase() === "a" && !isZoomed ? () => grid.select(grid.paths) : null;
  }
  if (event.altKey) return null;

  // On some keyboards, the row of digits needs Shift. The key's place is enough.
  const digit = /^\d$/.test(key) ? key : !event.shiftKey && event.code.match(/^Digit(\d)$/)?.[1];
  if (digit === "0") return skipSelection;
  if (digit) return () => giveLabel(classNames()[digit - 1]);
  if (key === "Delete" || key === "Backspace") return clearSelection;
  if (key === "?") return () => byId("keys").showModal();
  if (key === "+") return isZoomed ? () => toggleMagnifier() : () => byId("new-name").focus();
  if (key === "Escape" && !isZoomed) return () => selectOnly(0);
  if (key === "PageDown" || key === "PageUp") return () => turnPage(key === "PageUp" ? -1 : 1);
  if (!isOnPictures) return null;

  if (key === "Enter") return () => agree(grid.selection);
  if (key === " ") return isZoomed ? () => byId("zoom").close() : openZoom;
  const scrolls = isZoomed && byId("zoom-frame").matches(".magnified");
  if (ARROWS[key] && !scrolls) return () => grid.moveBy(...ARROWS[key], event.shiftKey && !isZoomed);
  return null;
}

/** Tell whether a digit in the empty field for a new class is meant as the key of a class. */
function isEarlyClassKey(event) {
  const names = classNames();
  const areWords = names.length > 1 && !names.some(name => /^\d/.test(name));
  return areWords && !event.target.value && /^[1-9]$/.test(event.key) && event.key <= names.length;
}

function onKey(event) {
  if (!state || document.querySelector("dialog[open]:not(#zoom)")) return;
  if (event.target.matches("#new-name")) {
    if (event.key !== "Escape" && !isEarlyClassKey(event)) return;
    focusPictures();
  }

  const action = actionFor(event);
  const isLetter = /^\p{L}$/u.test(event.key) && !event.ctrlKey && !event.metaKey && !event.altKey;
  if (action) {
    event.preventDefault();
    if (!event.repeat || ARROWS[event.key]) action(); // A key that is held down labels one image.
    render();
  } else if (isLetter && !event.target.matches("select")) {
    // The letter goes on to the field that gets the focus.
    if (state.classes.length < 2) byId("new-name").focus();
    else findClass(classNames(), giveLabel);
  }
}

addEventListener("keydown", onKey);
addEventListener("focusin", render);
byId("classes").onclick = byId("zoom-classes").onclick = onClassClick;
byId("add").onsubmit = event => {
  event.preventDefault();
  addClass();
};
for (const tab of document.querySelectorAll("nav button")) tab.onclick = () => openView(tab.dataset.view);

onPress("enter", () => agree(grid.selection));
onPress("accept-page", () => agree(grid.paths.filter(needsUser)));
onPress("skip", skipSelection);
onPress("clear", clearSelection);
onPress("enlarge", openZoom);
onPress("show-keys", () => byId("keys").showModal());
byId("undo").onclick = () => {
  undo();
  focusPictures();
};
byId("start-afresh").onclick = async () => {
  await change({ do: "remove all" });
  openView("label");
  byId("new-name").focus();
};
byId("new-name").onblur = () => byId("classes").scrollTo(0, 0);
byId("previous").onclick = () => turnPage(-1);
byId("next").onclick = () => turnPage(1);
byId("zoom-previous").onclick = () => selectOnly(-1);
byId("zoom-next").onclick = () => selectOnly(1);
byId("save").onclick = () => startJob("save");
byId("sort").onclick = () => startJob("sort");

byId("filter").onchange = event => openList(...JSON.parse(event.target.value));
byId("page-size").onchange = event => {
  pageSizes[view] = Number(event.target.value);
  if (list) openList(list.kind, list.name, list.start);
  else showNextPage();
  render();
};
byId("stopped").oncancel = event => event.preventDefault();
byId("editor").onclose = () => {
  // The class of the list may be gone.
  if (list?.name && !classNames().includes(list.name)) openView(view);
  focusPictures();
};
byId("job").onclose = byId("keys").onclose = focusPictures;

connection.ask();
