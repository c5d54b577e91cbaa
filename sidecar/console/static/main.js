import * as api from "./api.js";
import { setBadge, setText } from "./dom.js";
import * as format from "./format.js";
import { record } from "./history.js";
import { overview } from "./overview.js";
import { subscriptionPage } from "./subscription.js";

const pollInterval = 1000;

const [main, summary, connection, problems] = ["main", "#process", "#connection", "#problems"].map((s) => document.querySelector(s));

// The overview is kept, with its search, its order and where the reader was.
const home = overview();
const homePlace = { scroll: 0, focus: null };

let process;
let page;

// A page is built once and then updated in place, so a poll disturbs neither focus nor forms.
function route() {
  if (page === home) Object.assign(homePlace, { scroll: scrollY, focus: document.activeElement });
  page?.leave?.();
  const name = new URLSearchParams(location.hash.slice(1)).get("subscription");
  page = name ? subscriptionPage(name) : home;
  document.title = name ? `${format.id(name)} · Sidepost` : "Sidepost";
  main.replaceChildren(page.element);
  if (process) page.update(process);
}

function describe({ source, diskBytes, maxDiskBytes }) {
  const limit = maxDiskBytes ? ` of ${format.bytes(maxDiskBytes)}` : "";
  return `${source} source${diskBytes ? ` · disk ${format.bytes(diskBytes)}${limit}` : ""}`;
}

function showFailure(error) {
  const refused = error instanceof api.TokenRefused;
  const shown = process ? ` The figures are from ${format.clock(process.time)}.` : "";
  setBadge(connection, refused ? "Signed out" : "Offline", "bad");
  setText(problems, (refused ? error.message : "Sidepost does not answer. Still trying.") + shown);
  main.classList.add("stale");
}

async function poll() {
  try {
    process = await api.status();
  } catch (error) {
    return showFailure(error);
  } finally {
    setTimeout(poll, pollInterval);
  }
  main.classList.remove("stale");
  setBadge(connection, ...(process.draining ? ["Draining", "warn"] : process.problems ? ["In trouble", "bad"] : ["Live", "good"]));
  setText(problems, process.problems?.join("\n"));
  setText(summary, describe(process));
  record(process);
  page.update(process);
}

history.scrollRestoration = "manual";
addEventListener("hashchange", () => {
  route();
  const returning = page === home && main.contains(homePlace.focus);
  (returning ? homePlace.focus : main.querySelector("h1")).focus({ preventScroll: true });
  scrollTo(0, page === home ? homePlace.scroll : 0);
});
route();
poll();
