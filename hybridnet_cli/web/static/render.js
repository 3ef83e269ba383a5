// Bringing everything on the page up to date with its state.

function render() {
  if (!state) return;
  document.body.classList.toggle("needs-classes", state.classes.length < 2);
  renderHeader();
  renderClasses(state.classes);
  byId("from-folders").hidden = !state.has_only_folder_labels;
  renderModel(state);
  renderToolbar();
  renderPictures();
  renderFooter();
  if (state.job) renderJob(state.job);
  if (!grid.paths.length && !wantedList) byId("zoom").close();
  if (byId("zoom").open && grid.paths.length) {
    const card = cardOf(grid.paths[grid.cursor]);
    renderZoom(card, [...labelCaption(card, false), " ", ...doubtCaption(card)], classNames());
  }
}

function total(key) {
  return state.classes.reduce((sum, row) => sum + row[key], 0);
}

function renderHeader() {
  document.title = `${state.folder} · hybridnet`;
  byId("folder").textContent = state.folder;
  byId("progress").textContent = `${counted(state.image_count, "image")}, ${number(total("labelled") + total("accepted"))} labelled`;
  for (const tab of document.querySelectorAll("nav button")) tab.ariaCurrent = tab.dataset.view === view;
  byId("guess-count").textContent = total("guessed") ? number(total("guessed")) : "";
  byId("doubt-count").textContent = state.doubt_count ? number(state.doubt_count) : "";
  for (const button of [byId("save"), byId("sort")]) {
    button.disabled = !state.can_save;
    button.title = state.can_save ? "" : "First label two images in each of two classes.";
  }
  const loss = unsavedCount ? `The connection failed, and ${counted(unsavedCount, "change")} may not have been saved.` : "";
  byId("problem").textContent = state.problem || loss;
  byId("problem").hidden = !byId("problem").textContent;
}

function renderToolbar() {
  const [heading, text] = instruction();
  fill(byId("instruction"), element("b", {}, heading), " ", text);

  const options = filterOptions();
  const filter = byId("filter");
  filter.hidden = !options.length;
  if (document.activeElement !== filter || !filter.length) {
    fill(filter, ...options.map(([title, ...key]) => element("option", { value: JSON.stringify(key) }, title)));
    if (list) filter.value = JSON.stringify([list.kind, list.name]);
  }

  const hasPages = Boolean(list) && listTotal > list.size;
  for (const id of ["previous", "position", "next"]) byId(id).hidden = !hasPages;
  if (hasPages) {
    const end = Math.min(list.start + list.size, listTotal);
    byId("position").textContent = `${number(list.start + 1)}–${number(end)} of ${number(listTotal)}`;
    byId("previous").disabled = list.start === 0;
    byId("next").disabled = end === listTotal;
  }

  const waitingCount = grid.paths.filter(needsUser).length;
  byId("accept-page").hidden = view !== "guesses" && view !== "doubts";
  byId("accept-page").disabled = !waitingCount;
  const verb = view === "doubts" ? "Confirm" : "Accept";
  byId("accept-page").textContent = waitingCount ? `${verb} these ${waitingCount}` : verb;
}

/** Return a heading and a sentence that say what to do now. */
function instruction() {
  const classCount = state.classes.length;
  if (classCount === 0) return ["What kinds of image are these?", "Type the name of the first class, and press Enter."];
  if (classCount === 1) return ["Add at least one more class.", "You can add others at any time."];
  if (view === "guesses") return ["Are these guesses right?", "Correct any that are not, then accept."];
  if (view === "doubts") return ["The model disagrees with these labels.", "Confirm or correct each."];
  if (view === "all") return ["Select any image", "to give it another class."];
  if (!grid.paths.length) return ["", ""];
  if (document.activeElement === byId("new-name")) return ["Any more classes?", "If not, press Enter again or click an image."];
  const keys = `1 to ${Math.min(classCount, KEYED_CLASSES)}`.replace("1 to 2", "1 or 2");
  const count = grid.selection.length;
  const heading = count > 1 ? `Which class are these ${count} images?` : "Which class is the outlined image?";
  if (randomPaths.has(grid.selection[0]) && total("guessed")) return [heading, "It tests the model, so no guess is shown."];
  return [heading, classCount > KEYED_CLASSES ? "Click the class, or type its name." : `Click the class, or press ${keys}.`];
}

/** Return the title, the kind and the class of each list that this view offers. */
function filterOptions() {
  const option = (title, count, kind, name = "") => [`${title} (${number(count)})`, kind, name];
  if (view === "guesses") return state.classes.map(({ name, guessed }) => option(name, guessed, "guesses", name));
  if (view !== "all") return [];
  return [
    option("All images", state.image_count, "all"),
    option("No label", state.image_count - total("labelled") - total("accepted"), "class"),
    ...state.classes.map(({ name, labelled, accepted }) => option(name, labelled + accepted, "class", name)),
    option("Skipped", state.skipped_count, "skipped"),
    option("Unreadable", state.unreadable_count, "unreadable"),
  ];
}

function renderPictures() {
  const line = (children, className = "") => element("div", { className: `caption ${className}` }, ...children);
  grid.render(cardOf, card => [line(labelCaption(card)), view === "doubts" && line(doubtCaption(card), "remark")]);

  const isEmpty = !grid.paths.length && (!wantedList || !listTotal);
  byId("empty").hidden = !isEmpty;
  byId("pictures").classList.toggle("empty", isEmpty);
  const [heading, text] = emptyMessage();
  fill(byId("empty"), element("b", {}, heading), text);
}

function chip(name, className, title, mark) {
  return coloured(element("span", { className, title }, named(name), mark), classNames().indexOf(name));
}

function labelCaption(card, mayName = true) {
  const fileName = mayName ? [named(card.path)] : [];
  if (card.error) return fileName;
  if (card.is_accepted_guess && card.label) return [chip(card.label, "chip accepted", "An accepted guess", " ✓")];
  if (card.label) return [chip(card.label, "chip", card.label)];
  if (card.is_skipped && view !== "guesses") return ["skipped"];
  if (shownGuess(card)) return [chip(shownGuess(card), "chip guess", `The model's guess: ${shownGuess(card)}`, "?")];
  if (randomPaths.has(card.path) && total("guessed")) {
    const title = "This image was picked at random to test the model, so its guess is hidden.";
    return [element("span", { title }, "test image")];
  }
  return fileName;
}

function doubtCaption(card) {
  if (confirmed.has(card.path) && view === "doubts") return ["✓ checked"];
  if (card.has_changed) return ["its file has changed"];
  return card.likelier_class ? ["or ", element("b", { title: card.likelier_class }, named(card.likelier_class)), "?"] : [];
}

function emptyMessage() {
  if (view === "label" && !state.can_save) return ["No image is waiting for a label", "A model needs two classes with two images each. Add more images to the folder."];
  if (view === "label") return ["No image is waiting for a label", "You can save the model, or sort the images into folders."];
  if (view === "doubts") return ["No label looks wrong", "The model checks them again as you go."];
  if (view === "all") return ["There are no such images", ""];
  if (total("labelled") + total("accepted") + state.unreadable_count >= state.image_count) return ["Every image has a label", ""];
  if (!total("guessed")) return ["There are no guesses", "The model guesses at unlabelled images once two classes have a label."];
  return ["No guess of this class is left", "Choose another class above."];
}

function renderFooter() {
  const selected = grid.selection.map(cardOf).filter(card => !card.error);
  const canAgree = card => (view === "doubts" ? card.label : !card.label && shownGuess(card));
  byId("enter").firstElementChild.textContent = view === "doubts" ? "Label is right" : "Guess is right";
  byId("enter").disabled = !selected.some(canAgree);
  byId("skip").hidden = view !== "label";
  byId("skip").disabled = byId("enlarge").disabled = !grid.paths.length;
  byId("clear").disabled = !selected.some(card => card.label);
  byId("undo").disabled = !state.can_undo && !connection.pending.length;
  byId("page-size").value = pageSizes[view];
  byId("saved").textContent = connection.pending.length ? "Saving…" : state.can_undo ? `Saved in ${state.table}` : "";
}
