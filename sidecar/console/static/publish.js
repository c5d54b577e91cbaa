import * as api from "./api.js";
import { action, card, h, setText } from "./dom.js";
import * as format from "./format.js";

function parseAttributes(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return Object.fromEntries(lines.map((line) => {
    const at = line.indexOf("=");
    if (at < 1) throw new Error(`The attribute "${line}" is not written as key=value.`);
    return [line.slice(0, at), line.slice(at + 1)];
  }));
}

// For this many milliseconds after a publish, another click is taken for the same one.
const doubleClick = 1000;

export function publishForm(onPublished) {
  let topic;
  let last = {}; // the last request, while sending it again should store nothing
  const data = h("textarea", { name: "data", rows: 3, spellcheck: false });
  const attributes = h("textarea", { name: "attributes", rows: 2, spellcheck: false, placeholder: "key=value" });
  const orderingKey = h("input", { name: "orderingKey", spellcheck: false, autocomplete: "off" });
  const button = h("button", { className: "primary" }, "Publish");
  const reach = h("span", { className: "muted" });
  const result = h("output");
  const onsubmit = action(button, result, async () => {
    setText(result, "Publishing…");
    const message = { topic, text: data.value, attributes: parseAttributes(attributes.value), orderingKey: orderingKey.value };
    if (JSON.stringify(message) !== last.content || Date.now() > last.expires) {
      last = { content: JSON.stringify(message), requestId: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    }
    const { id } = await api.command("publish", { ...message, requestId: last.requestId }).catch((error) => {
      if (!(error instanceof api.NoAnswer)) throw error;
      throw new Error("No answer came, so the message may have been stored. Publish again: unless Sidepost has restarted, that makes no second copy.");
    });
    last.expires = Date.now() + doubleClick;
    setText(result, `Published as message ${id}.`);
    onPublished();
  });
  const form = h("form", { onsubmit },
    h("label", {}, "Data", data),
    h("label", {}, "Attributes, one per line", attributes),
    h("label", {}, "Ordering key", orderingKey),
    h("div", {}, button, reach),
    result);
  const element = card("Publish a test message", [], form);
  return {
    element,
    update(s) {
      topic = s.topic;
      element.hidden = !topic;
      setText(reach, topic && `Goes to every subscription of ${format.id(topic)}.`);
    },
  };
}
