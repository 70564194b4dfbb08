// The API key, and the dialog that asks for it.

import { byId } from "./dom.js";
import { load, save } from "./storage.js";

const dialog = byId("key-dialog");
let key = load("key");
let asking = null;

// Not in Authorization, which a proxy may need for a login of its own.
export const keyHeader = () => (key ? { "x-api-key": key } : {});

/** Resolves once there is another key to try. All requests that were refused wait for the same one. */
export function askForKey() {
  return (asking ??= new Promise((resolve) => {
    const refuse = () => (byId("key-problem").textContent = "That is not the server's key. Check it, and try again.");
    if (key) refuse();
    else byId("key-problem").textContent = "";
    save("key", (key = null));
    dialog.onclose = () => asking && !dialog.open && dialog.showModal(); // nothing works without it
    dialog.showModal();
    byId("key-form").onsubmit = (event) => {
      event.preventDefault();
      const typed = byId("key").value.trim();
      if (!/^[ -~\xa0-\xff]+$/.test(typed)) return refuse(); // a header cannot carry it
      save("key", (key = typed));
      byId("key").value = "";
      asking = null;
      dialog.close();
      resolve();
    };
  }));
}
