// The link to hybridnet. The server holds all the labels, and the browser stores nothing.

const TOKEN = new URLSearchParams(location.search).get("token");
const POLL_MILLISECONDS = 300;

/** Return the address of one of the server's routes. */
function address(route, parameters = {}) {
  return `${route}?${new URLSearchParams({ ...parameters, token: TOKEN })}`;
}

/** Sends changes in the order in which they were made, and keeps asking for the latest state. */
class Connection {
  #sending = [];
  #waiting = [];
  #isBusy = false;
  #isWanted = false;
  #timer = null;

  /**
   * `question` returns what to ask besides the changes. `onAnswer` gets the answer and that
   * question. `onFailure` gets the number of changes that may not have been saved.
   */
  constructor({ question, onAnswer, onFailure }) {
    Object.assign(this, { question, onAnswer, onFailure });
    addEventListener("pagehide", () => this.#sendBeforeLeaving());
    addEventListener("beforeunload", event => {
      if (this.#waiting.length) event.preventDefault();
    });
  }

  /** The changes that the server has not yet confirmed. */
  get pending() {
    return [...this.#sending, ...this.#waiting].map(entry => entry.change);
  }

  /** Queue a change. The promise gives the server's result, which may have an `error`. */
  send(change) {
    const result = new Promise(resolve => this.#waiting.push({ change, resolve }));
    this.ask();
    return result;
  }

  /** Ask the server now, or as soon as its last answer has come. */
  async ask() {
    this.#isWanted = true;
    if (this.#isBusy) return;
    this.#isBusy = true;
    clearTimeout(this.#timer);
    try {
      while (this.#isWanted) {
        this.#isWanted = false;
        await this.#exchange();
      }
    } finally {
      this.#isBusy = false;
      this.#timer = setTimeout(() => this.ask(), POLL_MILLISECONDS);
    }
  }

  async #exchange() {
    this.#sending = this.#waiting.splice(0);
    const question = this.question();
    let answer;
    try {
      const response = await this.#post(this.#sending, question);
      if (!response.ok) throw new Error(response.statusText);
      answer = await response.json();
    } catch {
      const lost = [...this.#sending.splice(0), ...this.#waiting.splice(0)];
      this.onFailure(lost.length);
      for (const entry of lost) entry.resolve({ error: "hybridnet did not answer." });
      return;
    }
    const sent = this.#sending.splice(0);
    this.onAnswer(answer, question);
    sent.forEach((entry, index) => entry.resolve(answer.results[index]));
  }

  #sendBeforeLeaving() {
    if (this.#waiting.length) this.#post(this.#waiting.splice(0), {});
  }

  #post(entries, question) {
    const body = JSON.stringify({ changes: entries.map(entry => entry.change), ...question });
    // Such a request is completed even if the page is closed, but browsers limit its size.
    const keepalive = entries.length > 0 && body.length < 20_000;
    return fetch(address("sync"), { method: "POST", body, keepalive });
  }
}
