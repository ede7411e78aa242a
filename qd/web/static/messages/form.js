// The form that searches a queue's messages.

import { h, patch } from "../dom.js";
import { capital, sentence } from "../format.js";
import { link, visit } from "../route.js";
import { FIELDS } from "./listing.js";

export class SearchForm {
  #field;
  #text = h("input", {
    type: "search",
    "aria-label": "Search for",
    autocapitalize: "off",
    autocorrect: "off",
    spellcheck: "false",
    oninput: () => this.#text.value || this.#submit(),
  });
  #problem = h("p", { class: "alarming", role: "alert" });

  /** `search(field, text)` is called for all but an id, and with no text when the box is emptied. */
  constructor(queue, fields, search) {
    Object.assign(this, { queue, search });
    const options = fields.map((field) => h("option", { value: field }, capital(field)));
    this.#field = h("select", { "aria-label": "Search in", onchange: () => this.#hint() }, options);
    this.#hint();
    const onsubmit = (event) => {
      event.preventDefault();
      this.#submit();
    };
    const parts = [this.#field, this.#text, h("button", {}, "Search"), this.#problem];
    this.node = h("form", { class: "tools message-search", role: "search", onsubmit }, parts);
  }

  show({ field, text, problem }) {
    // Someone who has emptied the box is about to search the same field again.
    if (text || document.activeElement !== this.#text) this.#field.value = field;
    this.#text.value = text;
    this.#hint();
    patch(this.#problem, problem && sentence(problem));
  }

  #hint() {
    this.#text.placeholder = FIELDS[this.#field.value].hint;
  }

  async #submit() {
    const [field, text] = [this.#field.value, this.#text.value.trim()];
    patch(this.#problem);
    try {
      if (field !== "id" || !text) await this.search(field, text);
      else if (/^[1-9]\d{0,14}$/.test(text)) visit(link({ queue: this.queue, id: text }));
      else throw new Error("An id is a whole number");
    } catch (error) {
      patch(this.#problem, sentence(error));
    }
  }
}
