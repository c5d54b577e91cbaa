import { charts, sparkline } from "./chart.js";
import { card, h, keyedList, setBadge, setText } from "./dom.js";
import * as format from "./format.js";
import { all } from "./history.js";

const figures = [
  ["Acked", (s) => format.rate(s.rate)],
  ["Backlog", (s) => format.count(s.backlog)],
  ["Oldest", (s) => format.age(s.oldestAgeSeconds)],
  ["Failed", (s) => format.count(s.failed)],
  ["Dead", (s) => format.count(s.deadLettered)],
];

function row({ name }) {
  const link = h("a", { href: `#${new URLSearchParams({ subscription: name })}`, title: name }, format.id(name));
  const destination = h("div", { className: "muted" });
  const problem = h("div", { className: "error" });
  const state = h("span");
  const trend = sparkline(name);
  const cells = figures.map(([label]) => {
    const cell = h("td", { className: "number" });
    cell.dataset.label = label;
    return cell;
  });
  return {
    element: h("tr", {},
      h("th", { scope: "row" }, link, destination, problem),
      h("td", { className: "state" }, state),
      h("td", { className: "trend" }, trend.element),
      ...cells),
    update(s) {
      setText(destination, format.kinds[s.kind] + (s.destination ? ` → ${s.destination}` : ""));
      setText(problem, s.problem ?? s.deadLetterProblem);
      setBadge(state, s.state, format.tone(s.state));
      trend.update();
      figures.forEach(([, text], i) => setText(cells[i], text(s)));
    },
  };
}

function topicCard({ name }) {
  const column = (label, className) => h("th", { scope: "col", className }, label);
  const head = h("tr", {}, column("Subscription", ""), column("State", "state"), column("Trend", "trend"),
    ...figures.map(([label]) => column(label, "number")));
  const body = h("tbody");
  const table = h("table", {}, h("thead", {}, head), body);
  const empty = h("p", { className: "empty" }, "This process runs no subscription to it.");
  const show = keyedList(body, (s) => s.name, row);
  return {
    element: card(name ? format.id(name) : "Topic not known", [h("code", { className: "muted" }, name)], table, empty),
    update({ subscriptions }) {
      show(subscriptions);
      empty.hidden = subscriptions.length > 0;
      table.hidden = !empty.hidden;
    },
  };
}

export function overview() {
  const totals = charts(all);
  const health = h("span", { className: "muted" });
  const list = h("div", { className: "stack" });
  const show = keyedList(list, (topic) => topic.name, topicCard);
  return {
    element: h("div", { className: "stack" },
      h("div", { className: "title" }, h("h1", { tabIndex: -1 }, "Overview"), health), totals.element, list),
    update({ topics, subscriptions }) {
      const byTopic = Map.groupBy(subscriptions, (s) => s.topic ?? "");
      const names = [...new Set([...topics, ...byTopic.keys()])].sort();
      show(names.map((name) => ({ name, subscriptions: byTopic.get(name) ?? [] })));
      const active = subscriptions.filter((s) => s.state === "ACTIVE").length;
      setText(health, subscriptions.length ? `${active} of ${subscriptions.length} subscriptions active` : "No subscriptions yet");
      health.className = active < subscriptions.length ? "error" : "muted";
      totals.update();
    },
  };
}
