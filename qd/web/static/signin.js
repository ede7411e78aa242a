// The form for a daemon that requires a token.

import { token } from "./api.js";
import { h, patch } from "./dom.js";
import { sentence } from "./format.js";
import { hello } from "./session.js";

export function signInForm(reason, onSignedIn) {
  const input = h("input", {
    id: "token",
    type: "password",
    required: true,
    autocomplete: "current-password",
  });
  const problem = h("p", { class: "alarming", role: "alert" }, reason);
  const onsubmit = async (event) => {
    event.preventDefault();
    const secret = input.value.trim();
    try {
      // A header could not carry anything else.
      if (!/^[!-~]+$/.test(secret)) throw new Error("A token has only ASCII letters, digits and punctuation");
      await hello({ secret });
    } catch (error) {
      patch(problem, sentence(error));
      input.select();
      return;
    }
    token.set(secret);
    onSignedIn();
  };
  return h(
    "form",
    { class: "card sign-in stack tight", onsubmit },
    h("h1", {}, "Sign in"),
    h("p", { class: "muted" }, "This daemon requires a token. It is kept until you close this tab."),
    h("label", { for: "token" }, "Token"),
    input,
    problem,
    h("button", { class: "solid primary" }, "Sign in"),
  );
}
