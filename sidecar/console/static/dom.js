// h makes an element. A child that is a string becomes text, never markup.
export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// setText leaves unchanged text alone, so that a selection survives a poll.
export function setText(element, text = "") {
  if (element.textContent !== text) element.textContent = text;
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

// action runs work on behalf of a button, once at a time, and shows a failure in
// output. It does not disable the button, which would drop the focus.
export function action(button, output, work) {
  return async (event) => {
    event?.preventDefault();
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    output.classList.remove("error");
    try {
      await work();
    } catch (error) {
      output.classList.add("error");
      setText(output, error.message);
    } finally {
      button.ariaDisabled = null;
    }
  };
}
