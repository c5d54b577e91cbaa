import { h, setText } from "./dom.js";
import * as format from "./format.js";

// How many characters are shown until the rest is asked for.
const preview = 1500;

// indent keeps every token as it is, where parsing would round large numbers.
function indent(json) {
  let depth = 0;
  const line = () => "\n" + "  ".repeat(Math.min(depth, 20));
  return json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") return depth--, line() + token;
    return "{[,".includes(token) && token.length === 1 ? token + line() : token === ":" ? ": " : token.trim();
  });
}

function hex(bytes) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += 8) {
    const row = [...bytes.subarray(at, at + 8)];
    const digits = row.map((b) => b.toString(16).padStart(2, "0")).join(" ");
    const letters = row.map((b) => (b >= 32 && b < 127 ? String.fromCharCode(b) : ".")).join("");
    lines.push(`${at.toString(16).padStart(6, "0")}  ${digits.padEnd(23)}  ${letters}`);
  }
  return lines.join("\n");
}

function attempt(work) {
  try {
    return work();
  } catch {
    return undefined;
  }
}

// formsOf returns the ways to show data, the most readable first. Each is given a limit that it may stop at.
function formsOf(bytes, decoded) {
  const text = attempt(() => new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes));
  const asText = text !== undefined && { Text: () => text };
  return {
    ...(decoded && { Decoded: () => indent(decoded) }),
    ...(typeof attempt(() => JSON.parse(text)) === "object" && { JSON: () => indent(text) }),
    ...(!/[\0-\b]/.test(text) && asText),
    Hex: (limit) => hex(bytes.subarray(0, limit)),
    ...asText,
  };
}

// payload shows a message's data, and returns the controls for it too.
export function payload({ messageId, data, decoded }) {
  const binary = atob(data);
  const bytes = new Uint8Array(binary.length).map((_, i) => binary.charCodeAt(i));
  const forms = formsOf(bytes, decoded);
  let limit = preview;
  const element = h("pre");
  const form = h("select", { ariaLabel: "Show as", onchange: render }, ...Object.keys(forms).map((name) => h("option", {}, name)));
  const more = h("button", { type: "button", onclick: () => render((limit = limit === preview ? Infinity : preview)) });

  function render() {
    const text = forms[form.value](limit);
    setText(element, text.length > limit ? `${text.slice(0, limit)}…` : text || "(no data)");
    setText(more, limit === preview ? "Show all" : "Show less");
    more.hidden = text.length <= preview;
  }

  function download() {
    const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
    h("a", { href, download: `message-${messageId}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  render();
  return { element, controls: [form, more, h("button", { type: "button", onclick: download }, `Download ${format.bytes(bytes.length)}`)] };
}
