// The grid of pictures, and which of them are selected.

const TINY_PIXELS = 64; // A narrower picture is enlarged without smoothing.
const CAPTION_PIXELS = 28;

function pictureAddress(card, size = "small") {
  return address("picture", { path: card.path, stamp: card.stamp, size });
}

function showPicture(image, card, size) {
  image.onload = () => image.classList.toggle("tiny", image.naturalWidth <= TINY_PIXELS);
  const source = pictureAddress(card, size);
  if (image.getAttribute("src") !== source) image.src = source;
}

/** One page of images. Its order stays fixed, so that nothing moves under the user's hand. */
class Grid {
  paths = [];
  cursor = 0;
  #anchor = 0; // where a selection with Shift starts
  #selected = new Set();
  #slots = 1;
  #columns = 1;

  /** `onSelect` is called when the user selects with the mouse, and `onZoom` on a double click. */
  constructor(container, { onSelect, onZoom }) {
    this.container = container;
    container.addEventListener("click", event => {
      const index = [...container.children].indexOf(event.target.closest(".card"));
      if (index < 0) return;
      if (event.ctrlKey || event.metaKey || event.target.matches(".tick")) this.#toggle(index);
      else this.moveTo(index, event.shiftKey);
      onSelect();
    });
    container.addEventListener("dblclick", event => event.target.matches("img") && onZoom());
    new ResizeObserver(() => this.#arrange()).observe(container);
  }

  /** The selected paths, in the order of the page. */
  get selection() {
    return this.paths.filter(path => this.#selected.has(path));
  }

  /** Start a page that has room for `slots` images. */
  show(paths, slots) {
    this.paths = paths;
    this.#slots = Math.max(slots, paths.length);
    this.container.replaceChildren(...paths.map((path, index) => this.#newCard(path, index)));
    this.#arrange();
    this.moveTo(0);
  }

  #newCard(path, index) {
    return element(
      "div",
      { className: "card", id: `card-${index}`, role: "option", title: path },
      element("img", { alt: path, draggable: false }),
      element("div", { className: "unreadable", hidden: true }),
      element("span", { className: "tick" }),
      element("div", { className: "captions" }),
    );
  }

  /** Choose the number of columns that makes the pictures largest. */
  #arrange() {
    const { clientWidth: width, clientHeight: height } = this.container;
    const rows = columns => Math.ceil(this.#slots / columns);
    const side = columns => Math.min(width / columns, height / rows(columns) - CAPTION_PIXELS);
    const choices = Array.from({ length: this.#slots }, (_, index) => index + 1);
    const even = choices.filter(columns => this.#slots % columns === 0);
    this.#columns = even.reduce((best, columns) => (side(columns) > side(best) ? columns : best));
    this.container.style.setProperty("--columns", this.#columns);
    this.container.style.setProperty("--rows", rows(this.#columns));
  }

  /** Bring the cards up to date. `captionsOf` returns the lines of text below a card's picture. */
  render(cardOf, captionsOf) {
    this.container.classList.toggle("several", this.#selected.size > 1);
    this.container.setAttribute("aria-activedescendant", `card-${this.cursor}`);
    this.paths.forEach((path, index) => {
      const card = cardOf(path);
      const [image, unreadable, , captions] = this.container.children[index].children;
      image.parentElement.ariaSelected = this.#selected.has(path);
      image.hidden = Boolean(card.error);
      unreadable.hidden = !card.error;
      if (card.error) fill(unreadable, element("b", {}, "Cannot be read"), card.error);
      else showPicture(image, card);
      fill(captions, ...captionsOf(card));
    });
  }

  /** Select one image, or with `extend`, all from the last one that was selected alone. */
  moveTo(index, extend = false) {
    this.cursor = Math.max(0, Math.min(index, this.paths.length - 1));
    if (!extend) this.#anchor = this.cursor;
    const [first, last] = [this.#anchor, this.cursor].sort((a, b) => a - b);
    this.#selected = new Set(this.paths.slice(first, last + 1));
  }

  moveBy(across, down, extend) {
    const index = this.cursor + across + down * this.#columns;
    if (index >= 0 && index < this.paths.length) this.moveTo(index, extend);
  }

  select(paths) {
    this.moveTo(this.paths.indexOf(paths[0]));
    this.#selected = new Set(paths);
  }

  #toggle(index) {
    const path = this.paths[index];
    if (this.#selected.has(path) && this.#selected.size > 1) this.#selected.delete(path);
    else this.#selected.add(path);
    this.cursor = this.#anchor = this.paths.indexOf(this.#selected.has(path) ? path : this.selection[0]);
  }
}
