/** Keep a browser from breaking a line at the hyphens of a flag. */
function keepFlagsWhole() {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) {
    if (walker.currentNode.parentElement.matches("p, pre, td, li")) nodes.push(walker.currentNode);
  }
  for (const node of nodes) {
    // With the pattern in parentheses, every second piece is a flag.
    const pieces = node.data.split(/((?<!\S)--[a-z-]{1,24})/);
    node.replaceWith(...pieces.map((piece, index) => (index % 2 ? flag(piece) : piece)));
  }
}

function flag(textContent) {
  return Object.assign(document.createElement("span"), { className: "flag", textContent });
}

/** Show only the mistakes that match the fields above them. */
function filterMistakes() {
  const [words, truth, label] = [...document.querySelectorAll("search [name]")].map(f => f.value);
  const plain = text => text.normalize().toLowerCase();
  const items = [...document.querySelectorAll("#mistakes li")];
  for (const item of items) {
    const names = [...item.querySelectorAll("bdi")].map(name => name.textContent);
    const hasWords = plain(names.join("\n")).includes(plain(words.trim()));
    item.hidden = !hasWords || (truth && truth !== names[0]) || (label && label !== names[1]);
  }
  const count = items.filter(item => !item.hidden).length;
  document.querySelector("output").textContent = `Matching: ${count} of the ${items.length} listed.`;
}

addEventListener("DOMContentLoaded", keepFlagsWhole);
addEventListener("input", filterMistakes);
