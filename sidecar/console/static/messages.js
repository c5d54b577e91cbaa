import * as api from "./api.js";
import { button, card, h, note, setText } from "./dom.js";
import * as format from "./format.js";
import { payload } from "./payload.js";

const pageSize = 10;

function item(m, selectable) {
  const data = payload(m);
  const notes = [m.orderingKey && `key ${m.orderingKey}`, m.failures && `failed ${m.failures}×`];
  const id = h("code", {}, m.messageId);
  const meta = h("div", { className: "meta" },
    selectable ? h("label", {}, h("input", { type: "checkbox", value: m.messageId }), id) : id,
    h("span", {}, notes.filter(Boolean).join(" · ")), h("time", {}, format.moment(m.publishTime)));
  const element = h("li", {}, meta, h("div", { className: "bad" }, m.reason ?? ""), data.element, h("div", { className: "tools" }, ...data.controls));
  const attributes = Object.entries(m.attributes ?? {}).map(([key, value]) => h("div", {}, h("dt", {}, key), h("dd", {}, value)));
  if (attributes.length) {
    element.append(h("details", {}, h("summary", {}, `Attributes (${attributes.length})`), h("dl", { className: "settings" }, ...attributes)));
  }
  return element;
}

export const searching = (output) => (s) => setText(output, `Searching: ${format.count(s.scanned)} read, ${format.count(s.matched)} found…`);

// pages shows the messages of a request, a page at a time. It reads on request, not
// with each poll, so that they hold still.
export function pages(label, signal) {
  let request, starts, next;
  const list = h("ol", { className: "list", tabIndex: 0, ariaLabel: label, hidden: true });
  const status = note();
  const older = button("Previous", status, () => load(starts.slice(0, -1)), { hidden: true });
  const newer = button("Next", status, () => load([...starts, next]), { hidden: true });

  async function load(wanted) {
    const found = await api.search("messages", { ...request, after: wanted.at(-1), limit: pageSize, decode: true }, { signal, onProgress: searching(status) });
    const paging = document.activeElement === older || document.activeElement === newer;
    [starts, next] = [wanted, found.next];
    list.replaceChildren(...found.messages.map((m) => item(m, request.dead)));
    [list.hidden, older.hidden, newer.hidden] = [!found.messages.length, starts.length < 2, !next];
    list.scrollTop = 0;
    if (paging && document.activeElement?.offsetParent == null) list.focus();
    if (found.error) throw new Error(`The search stopped early: ${found.error}`);
    const first = (starts.length - 1) * pageSize;
    const shown = found.matched ? `Messages ${first + 1} to ${first + found.matched}${found.more ? ", and more" : ""}` : "None";
    setText(status, `${shown} at ${format.clock(found.until)}.${found.more && !next ? " `sidepost dead list` shows them all." : ""}`);
  }

  return {
    elements: [list, h("div", { className: "foot" }, status, older, newer)],
    status,
    selected: () => [...list.querySelectorAll("input:checked")].map((box) => box.value),
    show(asked) {
      request = asked;
      return load([undefined]);
    },
  };
}

export function waiting(subscription, signal) {
  const view = pages("Waiting messages", signal);
  const refresh = button("Refresh", view.status, () => view.show({ subscription }), { ariaLabel: "Refresh waiting messages" });
  const element = Object.assign(card("Waiting messages", [refresh], ...view.elements), { id: "waiting" });
  let begun;
  return {
    element,
    refresh: () => refresh.hidden || refresh.click(),
    update(s, { lacks }) {
      refresh.hidden = !!lacks?.peek;
      if (refresh.hidden) setText(view.status, `Not shown: ${lacks.peek}.`);
      else if (!begun) refresh.click();
      begun = true;
    },
  };
}
