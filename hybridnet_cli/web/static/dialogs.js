// The dialogs: the zoom, the class editor, the class finder, and the result of saving or sorting.

for (const button of document.querySelectorAll("[data-close]")) {
  button.onclick = () => button.closest("dialog").close();
}

// The zoom.

function renderZoom(card, caption, classNames) {
  byId("zoom-name").textContent = card.path;
  fill(byId("zoom-caption"), ...(card.error ? [`It cannot be read: ${card.error}`] : caption));
  byId("zoom-picture").hidden = Boolean(card.error);
  if (!card.error) showPicture(byId("zoom-picture"), card, "large");
  const buttons = classNames.map((name, position) =>
    element("button", { className: "give", value: name }, keyBadge(position), " ", named(name)),
  );
  fill(byId("zoom-classes"), ...buttons);
}

/** Magnify the zoomed picture around a point, given as shares of its frame, or undo that. */
function toggleMagnifier(x = 0.5, y = 0.5) {
  const frame = byId("zoom-frame");
  frame.classList.toggle("magnified");
  frame.scrollTo(x * frame.scrollWidth - frame.clientWidth / 2, y * frame.scrollHeight - frame.clientHeight / 2);
}

byId("zoom-picture").onclick = ({ offsetX, offsetY, target }) =>
  toggleMagnifier(offsetX / target.clientWidth, offsetY / target.clientHeight);
byId("brightness").oninput = event => document.body.style.setProperty("--brightness", event.target.value);

// The class editor.

/** Open the editor on one of the classes. `change` sends a change, and promises its result. */
function editClass(name, classes, change) {
  const field = byId("other-name");
  const others = classes.map(other => other.name).filter(other => other !== name);
  const { labelled, accepted } = classes.find(other => other.name === name);
  const apply = async edit => {
    const { error } = await change(edit);
    byId("editor-error").textContent = error ?? "";
    if (!error) byId("editor").close();
  };

  field.value = name;
  field.oninput = () => {
    const merges = others.some(other => other.toLowerCase() === field.value.trim().toLowerCase());
    byId("rename-button").textContent = merges ? "Merge" : "Rename";
  };
  field.oninput();
  fill(byId("class-names"), ...others.map(value => element("option", { value })));
  const count = labelled + accepted;
  byId("remove").textContent = count ? `Remove it and its ${counted(count, "label")}` : "Remove it";
  byId("remove").onclick = () => apply({ do: "remove", name });
  byId("rename").onsubmit = event => {
    event.preventDefault();
    if (field.value === name) byId("editor").close();
    else apply({ do: "rename", name, to: field.value });
  };
  byId("editor-error").textContent = "";
  byId("editor").showModal();
  field.select();
}

// The class finder.

/** Let the user type a class's name. `choose` is called with the class that they settle on. */
function findClass(classNames, choose) {
  const field = byId("find-name");
  field.value = "";
  field.oninput = () => {
    const typed = field.value.trim().toLowerCase();
    const rank = name => (name.toLowerCase() === typed ? -1 : name.toLowerCase().indexOf(typed));
    const matches = classNames.filter(name => name.toLowerCase().includes(typed));
    matches.sort((first, second) => rank(first) - rank(second));
    const buttons = matches.map(name => element("button", { value: name }, named(name)));
    fill(byId("found"), ...(buttons.length ? buttons : [hint("No class has this name.")]));
  };
  field.oninput();
  byId("find").onsubmit = event => {
    event.preventDefault();
    if (!event.submitter) return;
    byId("finder").close();
    choose(event.submitter.value);
  };
  byId("finder").showModal();
}

// Saving and sorting.

const JOB_HEADINGS = {
  save: { running: "Training the model", done: "The model is saved", failed: "The model was not saved" },
  sort: { running: "Training the model and sorting", done: "The images are sorted", failed: "The images were not sorted" },
};

function renderJob(job) {
  const stage = job.is_running ? "running" : job.error ? "failed" : "done";
  byId("job-heading").textContent = JOB_HEADINGS[job.name][stage];
  byId("report").hidden = stage !== "done";
  byId("report").href = address("report");

  const copyable = (title, text) => element("div", {}, hint(title), element("code", {}, text));
  if (stage === "running") {
    const text = " This can take a minute or more. You can go on labelling meanwhile.";
    fill(byId("job-result"), element("p", {}, element("span", { className: "spinner" }), text));
  } else if (stage === "failed") {
    fill(byId("job-result"), element("p", { className: "error" }, job.error));
  } else {
    fill(
      byId("job-result"),
      job.weakness && element("p", { className: "error" }, element("b", {}, job.weakness)),
      ...job.paragraphs.map(text => element("p", {}, text)),
      ...Object.entries(job.places).map(([title, path]) => copyable(title, path)),
      copyable("To sort new images with this model", job.command),
    );
  }
}
