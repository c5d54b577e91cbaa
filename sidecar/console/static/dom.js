// visible spells out the characters that would hide or reorder text, other than tabs and newlines.
const visible = (text) =>
  text.replace(/(?![\t\n])[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\ufeff]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

// h makes an element. A child that is a string becomes text, never markup.
export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.map((child) => (typeof child === "string" ? visible(child) : child)));
  return element;
}

// setText leaves unchanged text alone, so that a selection survives a poll.
export function setText(element, text = "") {
  const shown = visible(text);
  if (element.textContent !== shown) element.textContent = shown;
}

// keyedList returns a function that shows items in parent. Each keeps the view
// that create made for it, {element, update}, and so keeps focus.
export function keyedList(parent, keyOf, create) {
  let views = new Map();
  return (items) => {
    const next = new Map(items.map((item) => [keyOf(item), views.get(keyOf(item)) ?? create(item)]));
    for (const [key, view] of views) if (!next.has(key)) view.element.remove();
    views = next;
    let place = parent.firstChild;
    for (const { element } of views.values()) {
      if (element === place) place = place.nextSibling;
      else parent.insertBefore(element, place);
    }
    for (const item of items) views.get(keyOf(item)).update?.(item);
  };
}

export function card(title, actions, ...children) {
  const head = h("div", { className: "head" }, h("h2", {}, title), ...actions);
  return h("section", { className: "card" }, head, ...children);
}

export function setBadge(element, text, tone) {
  element.className = `badge ${tone}`;
  setText(element, text);
}

export const note = () => h("p", { className: "result", role: "status" });

// action runs work on behalf of a control, once at a time, and shows a failure in
// output. It does not disable the control, which would drop the focus.
export function action(control, output, work) {
  return async (event) => {
    event?.preventDefault();
    if (control.ariaDisabled) return;
    control.ariaDisabled = "true";
    output.classList.remove("error");
    try {
      await work();
    } catch (error) {
      output.classList.add("error");
      setText(output, error.message);
    } finally {
      control.ariaDisabled = null;
    }
  };
}

export function button(label, output, work, properties = {}) {
  const element = h("button", { type: "button", ...properties }, label);
  element.onclick = action(element, output, work);
  return element;
}

// confirm resolves to whether the user agrees. The focus starts on Cancel.
export function confirm(question, verb) {
  const choices = h("form", { method: "dialog" }, h("button", { autofocus: true }, "Cancel"), h("button", { value: "yes", className: "primary" }, verb));
  const dialog = document.body.appendChild(h("dialog", { ariaLabel: verb }, h("p", {}, question), choices));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

// facts shows [label, text] pairs.
export function facts(className) {
  const element = h("dl", { className });
  const update = keyedList(element, ([label]) => label, ([label]) => {
    const value = h("dd");
    return { element: h("div", {}, h("dt", {}, label), value), update: ([, text]) => setText(value, text) };
  });
  return { element, update };
}
