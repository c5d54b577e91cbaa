import { charts } from "./chart.js";
import { card, h, keyedList, setBadge, setText } from "./dom.js";
import * as format from "./format.js";
import { deadLetters, waiting } from "./messages.js";
import { publishForm } from "./publish.js";

// facts shows [label, text] pairs.
function facts(className) {
  const element = h("dl", { className });
  const update = keyedList(element, ([label]) => label, ([label]) => {
    const value = h("dd");
    return { element: h("div", {}, h("dt", {}, label), value), update: ([, text]) => setText(value, text) };
  });
  return { element, update };
}

function counts(s) {
  const ifAny = Object.entries({ Excused: s.excused, Window: s.window, Filtered: s.filtered, Expired: s.expired, "Dropped fields": s.droppedFields });
  return [
    ["Oldest unacked", format.age(s.oldestAgeSeconds)],
    ["Outstanding", format.count(s.outstanding)],
    ["Acked", format.count(s.acked)],
    ["Failed attempts", format.count(s.failed)],
    ["Dead-lettered", format.count(s.deadLettered)],
    ...ifAny.filter(([, n]) => n).map(([label, n]) => [label, format.count(n)]),
    ...(s.limitedBy ? [["Limited by", s.standby ? "standby" : s.limitedBy.replace("_", " ")]] : []),
  ];
}

// flatten turns nested settings into [dotted path, text] pairs.
function flatten(value, path = []) {
  const entries = typeof value === "object" ? Object.entries(value ?? {}) : [];
  if (entries.length) return entries.flatMap(([key, inner]) => flatten(inner, [...path, key]));
  return [[path.join("."), typeof value === "string" ? value : JSON.stringify(value)]];
}

function failures() {
  const list = h("ol", { className: "list", tabIndex: 0, ariaLabel: "Recent failures" });
  const empty = h("p", { className: "empty" }, "No failures since the process started.");
  const show = keyedList(list, (f) => `${f.time} ${f.messageId} ${f.attempt}`, (f) => ({
    element: h("li", {},
      h("div", { className: "meta" }, h("code", {}, f.messageId), h("span", {}, f.excused ? "no attempt spent" : `attempt ${f.attempt}`), h("time", {}, format.moment(f.time))),
      h("pre", {}, f.reason)),
  }));
  return {
    element: card("Recent failures", [], list, empty),
    update(s) {
      show((s.failures ?? []).toReversed());
      empty.hidden = list.hasChildNodes();
      list.hidden = !empty.hidden;
    },
  };
}

export function subscriptionPage(name) {
  const state = h("span");
  const route = h("p", { className: "muted" });
  const problem = h("p", { className: "notice", role: "alert" });
  const [figures, settings] = [facts("card figures"), facts("settings")];
  const [graphs, failed, queue, dead] = [charts(name), failures(), waiting(name), deadLetters(name)];
  const form = publishForm(queue.refresh);
  const body = h("div", { className: "stack", hidden: true },
    figures.element,
    graphs.element,
    h("div", { className: "columns" },
      h("div", { className: "stack" }, failed.element, dead.element, queue.element),
      h("div", { className: "stack" }, form.element, card("Settings", [], settings.element))));
  const title = h("div", { className: "title" }, h("a", { href: "#/" }, "Overview"), "/", h("h1", { tabIndex: -1 }, format.id(name)), state, route);
  return {
    element: h("div", { className: "stack" }, title, problem, body),
    update({ subscriptions }) {
      const s = subscriptions.find((s) => s.name === name);
      body.hidden = state.hidden = !s;
      if (!s) {
        setText(problem, `This process has no subscription ${name}.`);
        return;
      }
      setBadge(state, s.state, format.tone(s.state));
      setText(route, [s.topic, format.kinds[s.kind], s.destination].filter(Boolean).join(" → "));
      setText(problem, [s.problem, s.deadLetterProblem].filter(Boolean).join("\n"));
      figures.update(counts(s));
      settings.update(s.settings ? flatten(s.settings) : []);
      for (const view of [graphs, failed, dead, form]) view.update(s);
    },
  };
}
