const statusTimeout = 5000;

// A NoAnswer leaves open whether the request took effect.
export class NoAnswer extends Error {}

export class TokenRefused extends Error {}

async function call(path, options) {
  // The page's own URL may hold the token as a password, which fetch refuses.
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  const response = await fetch(url, options).catch(noAnswer);
  if (response.ok) return response;
  const text = (await response.text()).trim() || `HTTP ${response.status}`;
  if (response.headers.has("Sidepost-Refusal")) throw new Error(text);
  throw [401, 403].includes(response.status) ? new TokenRefused("The token is no longer accepted. Reload the page to give another.") : new NoAnswer(text);
}

function noAnswer() {
  throw new NoAnswer("Sidepost did not answer.");
}

const post = (path, request, signal) =>
  call(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(request), signal });

export const status = async () => (await call("status", { signal: AbortSignal.timeout(statusTimeout) })).json().catch(noAnswer);

export const command = async (path, request) => (await post(path, request)).json().catch(noAnswer);

// search returns the messages that a search finds and its last counts, and tells onProgress of earlier ones.
export async function search(path, request, { signal, onProgress } = {}) {
  const reader = (await post(path, request, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  const messages = [];
  for (let partial = ""; ; ) {
    const { value, done } = await reader.read().catch(noAnswer);
    if (done) noAnswer();
    const lines = value.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    for (const { message, search } of lines.map((line) => JSON.parse(line))) {
      if (message) messages.push(message);
      else if (search.done) return { ...search, messages };
      else onProgress?.(search);
    }
  }
}
