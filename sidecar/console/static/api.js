const readTimeout = 10_000;

async function call(path, query, options) {
  // The page's own URL may hold the token as a password, which fetch refuses.
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  url.search = new URLSearchParams(query);
  const response = await fetch(url, options);
  if (!response.ok) throw new Error((await response.text()).trim() || `HTTP ${response.status}`);
  return response;
}

async function read(path, query = {}) {
  return (await call(path, query, { signal: AbortSignal.timeout(readTimeout) })).json();
}

export async function status() {
  const process = await read("status");
  return { ...process, topics: process.topics ?? [], subscriptions: process.subscriptions ?? [] };
}

export async function messages(subscription, dead) {
  return (await read("messages", dead ? { subscription, dead: 1 } : { subscription })) ?? [];
}

export async function publish(message) {
  const headers = { "Content-Type": "application/json" };
  return (await call("publish", {}, { method: "POST", headers, body: JSON.stringify(message) })).json();
}

// redrive reports each step to onProgress, and returns the last.
export async function redrive(subscription, onProgress) {
  const response = await call("redrive", { subscription }, { method: "POST" });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection ended before the redrive did. Redrive again to deliver the rest.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const step of lines.map((line) => JSON.parse(line))) {
      if (step.done || step.error) return step;
      onProgress(step);
    }
  }
}
