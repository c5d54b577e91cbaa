import { card, h, setText } from "./dom.js";
import * as format from "./format.js";
import { samples } from "./history.js";

// A longer silence between samples is drawn as a gap.
const maxGap = 5000;

// A young history is stretched over this many milliseconds, not the whole span.
const minWidth = 30_000;

const acked = { field: "rate", label: "acked", text: format.rate };
const failed = { field: "failureRate", label: "failed", text: format.rate };
const backlog = { field: "backlog", label: "unacked", text: format.count };

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// ceiling rounds up to 1, 2 or 5 times a power of ten.
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((step) => step * power >= value);
}

// runs splits samples where field is unknown or polling paused.
function runs(history, field) {
  const found = [];
  let last = -Infinity;
  for (const sample of history.filter((s) => s[field] != null)) {
    if (sample.time - last > maxGap) found.push([]);
    found.at(-1).push(sample);
    last = sample.time;
  }
  return found;
}

function plot(name, lines) {
  const element = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true });
  const paths = lines.map(({ field }) => ({
    field,
    area: element.appendChild(svg("path", { class: `area ${field}` })),
    line: element.appendChild(svg("path", { class: `line ${field}` })),
  }));
  function update() {
    const history = samples(name);
    const end = history.at(-1).time;
    const width = Math.max(minWidth, end - history[0].time);
    const top = ceiling(Math.max(1, ...lines.flatMap(({ field }) => history.map((s) => s[field] ?? 0))));
    const x = (sample) => (100 - (100 * (end - sample.time)) / width).toFixed(2);
    for (const { field, area, line } of paths) {
      const points = (run) => run.map((s) => `${x(s)},${(100 - (100 * s[field]) / top).toFixed(1)}`).join(" ");
      const parts = runs(history, field);
      line.setAttribute("d", parts.map((run) => `M${points(run)}`).join(""));
      area.setAttribute("d", parts.map((run) => `M${x(run[0])},100 ${points(run)}V100Z`).join(""));
    }
    return { top, start: end - width, end };
  }
  return { element, update };
}

function chart(title, name, lines) {
  const drawing = plot(name, lines);
  const values = lines.map(() => h("b"));
  const legend = lines.map((line, i) => h("span", { className: `legend ${line.field}` }, values[i], ` ${line.label}`));
  const [top, start, end] = [h("span"), h("span"), h("span")];
  const yAxis = h("div", { className: "y" }, top, h("span", {}, "0"));
  const xAxis = h("div", { className: "x" }, start, end);
  return {
    element: card(title, [h("div", {}, ...legend)], h("div", { className: "chart", ariaHidden: "true" }, yAxis, drawing.element, xAxis)),
    update() {
      const scale = drawing.update();
      setText(top, format.compact(scale.top));
      setText(start, format.clock(scale.start));
      setText(end, format.clock(scale.end));
      lines.forEach((line, i) => setText(values[i], line.text(samples(name).at(-1)[line.field])));
    },
  };
}

export const sparkline = (name) => plot(name, [acked]);

// charts shows the rate and backlog recorded under name.
export function charts(name) {
  const views = [chart("Delivery rate", name, [acked, failed]), chart("Backlog", name, [backlog])];
  return {
    element: h("div", { className: "columns" }, ...views.map((view) => view.element)),
    update: () => views.forEach((view) => view.update()),
  };
}
