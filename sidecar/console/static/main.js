import * as api from "./api.js";
import { setBadge, setText } from "./dom.js";
import * as format from "./format.js";
import { record } from "./history.js";
import { overview } from "./overview.js";
import { subscriptionPage } from "./subscription.js";

const pollInterval = 1000;

const [main, summary, connection, offline] = ["main", "#process", "#connection", "#offline"].map((s) => document.querySelector(s));

let process;
let page;

// A page is built once and then updated in place, so a poll disturbs neither focus nor forms.
function route() {
  const name = new URLSearchParams(location.hash.slice(1)).get("subscription");
  page = name ? subscriptionPage(name) : overview();
  document.title = name ? `${format.id(name)} · Sidepost` : "Sidepost";
  main.replaceChildren(page.element);
  if (process) page.update(process);
}

function describe({ source, diskBytes, maxDiskBytes }) {
  const limit = maxDiskBytes ? ` of ${format.bytes(maxDiskBytes)}` : "";
  return `${source} source${diskBytes ? ` · disk ${format.bytes(diskBytes)}${limit}` : ""}`;
}

async function poll() {
  try {
    process = await api.status();
  } catch (error) {
    setBadge(connection, "Offline", "bad");
    const shown = process ? ` The figures are from ${format.clock(process.time)}.` : "";
    setText(offline, `Sidepost does not answer (${error.message}). Still trying.${shown}`);
    return;
  } finally {
    setTimeout(poll, pollInterval);
  }
  setBadge(connection, ...(process.draining ? ["Draining", "warn"] : ["Live", "good"]));
  setText(offline);
  setText(summary, describe(process));
  record(process);
  page.update(process);
}

addEventListener("hashchange", () => {
  route();
  main.querySelector("h1").focus({ preventScroll: true });
  scrollTo(0, 0);
});
route();
poll();
