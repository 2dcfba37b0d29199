// Logging in as one of the cluster's users.

import { logIn } from "../api.js";
import { h } from "../dom.js";
import { field, form } from "../widgets.js";

/**
 * @param {HTMLElement} root
 * @param {() => Promise<void>} proceed
 */
export function loginPage(root, proceed) {
  const user = h("input", { name: "user", required: true, autocomplete: "username" });
  const password = h("input", { name: "password", type: "password", required: true });
  const fields = [field("User", user), field("Password", password)];
  const submit = () => logIn(user.value, password.value).then(proceed);
  const about = "Use the name and password of a Kafka user. You will have that user's rights.";
  const body = form(fields, [h("button", "primary", "Log in")], submit);
  root.replaceChildren(h("div", "card login", h("h1", {}, "Log in"), h("p", "muted", about), body));
  user.focus();
}
