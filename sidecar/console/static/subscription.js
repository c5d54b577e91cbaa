import { charts } from "./chart.js";
import { controls } from "./controls.js";
import { card, facts, h, keyedList, setBadge, setText } from "./dom.js";
import * as format from "./format.js";
import { deadLetters } from "./letters.js";
import { waiting } from "./messages.js";
import { publishForm } from "./publish.js";

function present(s, replicated) {
  const here = replicated ? " on this replica" : "";
  return [
    ["Backlog", format.count(s.backlog)],
    ["Oldest unacked", format.age(s.oldestAgeSeconds)],
    [`Outstanding${here}`, format.count(s.outstanding)],
    ...(s.deadLetterTopic ? [["Dead letters", format.deadLetters(s)]] : []),
    ...(s.window ? [[`Window${here}`, format.count(s.window)]] : []),
    ...(s.limitedBy ? [["Limited by", s.standby ? "standby" : s.limitedBy.replace("_", " ")]] : []),
  ];
}

function counts(s) {
  const ifAny = { "Dead-lettered": s.deadLettered, Excused: s.excused, Filtered: s.filtered, Expired: s.expired, "Dropped fields": s.droppedFields, "Possible repeats": s.possibleRepeats };
  return [["Acked", s.acked], ["Failed attempts", s.failed], ...Object.entries(ifAny).filter(([, n]) => n)].map(([label, n]) => [label, format.count(n)]);
}

// flatten turns nested settings into [dotted path, text] pairs.
function flatten(value, path = []) {
  const entries = typeof value === "object" ? Object.entries(value ?? {}) : [];
  if (entries.length) return entries.flatMap(([key, inner]) => flatten(inner, [...path, key]));
  return [[path.join("."), typeof value === "string" ? value : JSON.stringify(value)]];
}

// failures has a row for each kind, which stays in its place while its count rises.
function failures() {
  const list = h("ol", { className: "list", tabIndex: 0, ariaLabel: "Failures" });
  const since = h("p", { className: "empty" });
  const show = keyedList(list, (k) => k.kind, (first) => {
    const [count, last] = [h("b"), h("span")];
    return {
      element: h("li", {}, h("div", { className: "meta" }, count, last), h("pre", {}, first.last.reason)),
      update(k) {
        setText(count, `${format.count(k.count)}×`);
        setText(last, `last at ${format.clock(k.last.time)}: message ${k.last.messageId}, ${k.last.excused ? "no attempt spent" : `attempt ${k.last.attempt}`}`);
      },
    };
  });
  const element = card("Failures", [], list, since);
  return {
    element,
    update(s) {
      show(s.failureKinds ?? []);
      [element.hidden, list.hidden] = [s.kind === "pull", !s.failureKinds];
      setText(since, `${list.hidden ? "No message was refused" : "Counted"} since ${format.moment(s.countedSince)}.`);
    },
  };
}

export function subscriptionPage(name) {
  const left = new AbortController(); // ends the page's searches
  const [state, route, since] = [h("span"), h("p", { className: "muted" }), h("span", { className: "muted" })];
  const problem = h("p", { className: "notice", role: "alert" });
  const [now, totals, settings] = [facts("figures"), facts("figures"), facts("settings")];
  const [graphs, failed, queue, dead] = [charts(name), failures(), waiting(name, left.signal), deadLetters(name, left.signal)];
  const [tools, form] = [controls(name, queue.refresh), publishForm(queue.refresh)];
  const body = h("div", { className: "stack", hidden: true },
    tools.element,
    h("div", { className: "columns" }, card("Now", [], now.element), card("Counts", [since], totals.element)),
    graphs.element,
    h("div", { className: "columns" },
      h("div", { className: "stack" }, dead.element, queue.element),
      h("div", { className: "stack" }, failed.element, form.element, card("Settings", [], settings.element))));
  const title = h("div", { className: "title" },
    h("a", { href: "#/" }, "Overview"), "/", format.project(name) ?? "", "/", h("h1", { tabIndex: -1 }, format.id(name)), state, route);
  return {
    element: h("div", { className: "stack" }, title, problem, body),
    leave: () => left.abort(),
    update(process) {
      const s = process.subscriptions.find((s) => s.name === name);
      body.hidden = state.hidden = !s;
      if (!s) return setText(problem, `This process has no subscription ${name}.`);
      setBadge(state, s.state, format.tone(s.state));
      setText(route, [s.topic, format.kinds[s.kind], s.destination].filter(Boolean).join(" → ") + ` · ${s.guarantee}`);
      setText(problem, [s.problem, s.deadLetterProblem].filter(Boolean).join("\n"));
      setText(since, `${process.replicated ? "on this replica " : ""}since ${format.moment(s.countedSince)}`);
      now.update(present(s, process.replicated));
      totals.update(counts(s));
      settings.update(s.settings ? flatten(s.settings) : []);
      for (const view of [tools, graphs, failed, queue, dead, form]) view.update(s, process);
    },
  };
}
