// The list of classes, and what is known of the model.

function renderClasses(classes) {
  const rows = classes.map(({ name, labelled, accepted }, position) => {
    const give = element(
      "button",
      { className: "give", value: name, title: `Label the selected images as ${name}` },
      keyBadge(position),
      named(name),
      element("span", { className: "count" }, number(labelled), accepted > 0 && ` + ${number(accepted)}`),
    );
    const edit = element("button", { className: "edit", value: name, ariaLabel: `Edit ${name}` }, "Edit");
    return element("li", {}, give, edit);
  });

  // The buttons are replaced when a count changes, and the keyboard must not lose its place.
  const buttons = () => [...byId("classes").querySelectorAll("button")];
  const focused = buttons().indexOf(document.activeElement);
  fill(byId("classes"), ...rows);
  buttons()[focused]?.focus();
  byId("new-name").placeholder = classes.length ? "Another class" : "First class";
}

function renderModel(state) {
  byId("busy").hidden = !state.is_busy;
  const facts = state.accuracy ? accuracyFacts(state.accuracy, state.skipped_count) : [hint(whyNoAccuracy(state))];
  if (state.needs_more && state.can_save && state.random.length) facts.push(needsMoreFact(state.needs_more));
  if (state.embedded_count !== null) {
    facts.push(hint(`Studying the images: ${number(state.embedded_count)} of ${number(state.image_count)}`));
  }
  fill(byId("model-facts"), ...facts);
}

function hint(text) {
  return element("p", { className: "hint" }, text);
}

function whyNoAccuracy(state) {
  if (!state.can_save) return "It learns as you label, and starts to guess once two classes have an image.";
  if (state.is_busy) return "It is learning from your labels.";
  return "Its accuracy will appear here after about 30 labels from the Label tab.";
}

function accuracyFacts({ share, low, high, scored_count, gain, recent_count }, skippedCount) {
  const images = skippedCount ? "new images, except those like the ones you skipped" : "new images";
  const range = element("i", {});
  range.style.setProperty("--low", low);
  range.style.setProperty("--high", high);
  const facts = [
    element("p", { className: "accuracy" }, element("b", {}, percent(share)), " right"),
    element("div", { className: "meter" }, range),
    hint(`Probably ${percent(low)} to ${percent(high)} on ${images}. Tested on ${number(scored_count)} that it had not seen.`),
  ];
  if (gain !== null) facts.push(gainFact(Math.round(100 * gain), recent_count));
  return facts;
}

function gainFact(points, recentCount) {
  const lastLabels = recentCount === 1 ? "Your last label" : `Your last ${recentCount} labels`;
  if (points > 0) return element("p", { className: "better" }, `▲ ${lastLabels} added ${counted(points, "point")}.`);
  if (points < 0) return element("p", {}, `▼ ${lastLabels} lost ${counted(-points, "point")}, which may be chance.`);
  return element("p", {}, `${lastLabels} made no difference.`);
}

function needsMoreFact({ name, is_rare }) {
  const reason = is_rare ? "It has very few." : "The model misses it most.";
  return element("p", { id: "needs-more" }, element("b", {}, named(name)), ` needs more labels. ${reason}`);
}
