import { charts, sparkline } from "./chart.js";
import { card, facts, h, keyedList, setBadge, setText } from "./dom.js";
import * as format from "./format.js";
import { all } from "./history.js";

// A failure is shown on its row for this many milliseconds.
const recent = 60_000;

// Each figure has a label, its text, and the number to sort by.
const figures = [
  ["Acked", (s) => format.rate(s.rate), (s) => s.rate],
  ["Backlog", (s) => format.count(s.backlog), (s) => s.backlog],
  ["Oldest", (s) => format.age(s.oldestAgeSeconds), (s) => s.oldestAgeSeconds],
  ["Failed", (s) => format.count(s.failed), (s) => s.failed],
  ["Dead letters", format.deadLetters, (s) => s.deadLetters],
];

// trouble returns what is wrong with a subscription, and how badly, from 0 to 4.
function trouble(s, now) {
  const last = s.failures?.at(-1);
  if (s.state !== "ACTIVE") return { reason: s.problem, rank: format.tone(s.state) === "bad" ? 4 : 3 };
  if (s.deadLetterProblem) return { reason: s.deadLetterProblem, rank: 4 };
  if (last && now - Date.parse(last.time) < recent) return { reason: `Last failure: ${last.reason}`, rank: 2 };
  return { rank: s.deadLetters ? 1 : 0 };
}

const orders = {
  "Trouble first": (s) => s.trouble.rank,
  Name: () => 0,
  ...Object.fromEntries(figures.map(([label, , number]) => [label, (s) => number(s) ?? -1])),
};

function row({ name }) {
  const link = h("a", { href: `#${new URLSearchParams({ subscription: name })}`, title: name }, format.id(name));
  const [route, problem, state] = [h("div", { className: "muted" }), h("div", { className: "reason" }), h("span")];
  const trend = sparkline(name);
  const cells = figures.map(([label]) => {
    const cell = h("td", { className: "number" });
    cell.dataset.label = label;
    return cell;
  });
  return {
    element: h("tr", {},
      h("th", { scope: "row" }, link, h("span", { className: "muted" }, ` in ${format.project(name)}`), route, problem),
      h("td", { className: "state" }, state),
      h("td", { className: "trend" }, trend.element),
      ...cells),
    update(s) {
      setText(route, [s.topic && format.id(s.topic), format.kinds[s.kind], s.destination].filter(Boolean).join(" → "));
      setText(problem, s.trouble.reason);
      problem.className = `reason ${s.trouble.rank > 3 ? "bad" : "warn"}`;
      setBadge(state, s.state, format.tone(s.state));
      trend.update();
      figures.forEach(([, text], i) => setText(cells[i], text(s)));
    },
  };
}

function matches(s, words) {
  const text = [s.name, s.topic, s.kind, s.destination, s.state, s.trouble.reason].join(" ").toLowerCase();
  return words.every((word) => text.includes(word));
}

// streams lists the topics of a shared broker, fullest first.
function streams({ replicated, topicBytes = {}, topicMaxBytes = {} }) {
  if (!replicated) return [];
  const share = (topic) => topicBytes[topic] / (topicMaxBytes[topic] ?? Infinity);
  return Object.keys(topicBytes).sort((a, b) => share(b) - share(a) || a.localeCompare(b)).map((topic) => [
    topic,
    format.bytes(topicBytes[topic]) + (topicMaxBytes[topic] ? ` of ${format.bytes(topicMaxBytes[topic])}, ${Math.round(100 * share(topic))}% full` : ", no limit"),
  ]);
}

export function overview() {
  let subscriptions = [];
  const totals = charts(all);
  const [health, foot, body] = [h("span"), h("p", { className: "empty" }), h("tbody")];
  const search = h("input", { type: "search", placeholder: "Search", ariaLabel: "Search subscriptions", oninput: render });
  const order = h("select", { ariaLabel: "Sort by", onchange: render }, ...Object.keys(orders).map((label) => h("option", {}, label)));
  const scope = h("p", { className: "empty" }, "Backlogs, ages and dead letters are the whole subscription's. States, rates and failures are this replica's.");
  const sizes = facts("settings");
  const sizesCard = card("Streams", [], sizes.element);
  const column = (label, className = "") => h("th", { scope: "col", className }, label);
  const head = h("tr", {}, column("Subscription"), column("State", "state"), column("Trend", "trend"), ...figures.map(([label]) => column(label, "number")));
  const show = keyedList(body, (s) => s.name, row);

  function render() {
    const [words, key] = [search.value.toLowerCase().split(/\s+/), orders[order.value]];
    const shown = subscriptions.filter((s) => matches(s, words)).sort((a, b) => key(b) - key(a) || format.id(a.name).localeCompare(format.id(b.name)));
    show(shown);
    const since = subscriptions.map((s) => Date.parse(s.countedSince)).reduce((a, b) => Math.min(a, b), Infinity);
    setText(foot, subscriptions.length ? `${shown.length} of ${subscriptions.length}. Failed attempts count from ${format.moment(since)}; dead letters are those that wait now.` : "None yet.");
  }

  return {
    element: h("div", { className: "stack" },
      h("div", { className: "title" }, h("h1", { tabIndex: -1 }, "Overview"), health),
      totals.element,
      card("Subscriptions", [search, order], h("table", {}, h("thead", {}, head), body), foot, scope),
      sizesCard),
    update(process) {
      subscriptions = process.subscriptions.map((s) => ({ ...s, trouble: trouble(s, Date.parse(process.time)) }));
      const troubled = subscriptions.filter((s) => s.trouble.reason || s.state !== "ACTIVE").length;
      setText(health, troubled ? `${troubled} of ${format.counted(subscriptions.length, "subscription")} in trouble` : format.counted(subscriptions.length, "subscription"));
      health.className = troubled ? "error" : "muted";
      scope.hidden = !process.replicated;
      sizes.update(streams(process));
      sizesCard.hidden = !streams(process).length;
      totals.update();
      render();
    },
  };
}
