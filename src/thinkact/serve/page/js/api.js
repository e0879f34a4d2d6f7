// The server's own API. Addresses are relative, as the app may be mounted under a prefix.

import { parse } from "./json.js";
import { askForKey } from "./key.js";
import { t } from "./language.js";
import { tabStorage } from "./storage.js";

// The server pings every 15 s, so a stream that is silent for this long has died unnoticed.
const SILENCE = 45_000;

/** `status` is 0 when the server could not be reached. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function request(method, path, { body, signal } = {}) {
  for (;;) {
    const key = tabStorage.get("key");
    const headers = {
      ...(key && { Authorization: `Bearer ${key}` }),
      ...(body && { "Content-Type": "application/json" }),
    };
    const sent = fetch(path, { method, headers, signal, body: body && JSON.stringify(body) });
    const response = await sent.catch(unreachable);
    if (response.ok) return response;
    if (response.status !== 401) {
      const reply = await response.json().catch(() => null); // a proxy's page, perhaps
      throw new ApiError(response.status, reply?.error?.message ?? `HTTP ${response.status}`);
    }
    if (key === tabStorage.get("key")) await askForKey({ wasRefused: Boolean(key) });
  }
}

function unreachable() {
  throw new ApiError(0, t("unreachable"));
}

async function json(method, path, options) {
  return parse(await (await request(method, path, options)).text().catch(unreachable));
}

const post = (path, body) => json("POST", path, { body });
const at = (id) => `threads/${encodeURIComponent(id)}`;

// Nothing here waits for a run: `events` is the one way in which the page learns what happened.
export const api = {
  agent: () => json("GET", "agent"),
  threads: async (limit) => (await json("GET", `threads?limit=${limit}`)).threads,
  thread: (id, signal) => json("GET", at(id), { signal }),
  prompt: (id, position) => json("GET", `${at(id)}/prompt/${position}`),
  approvals: async () => (await json("GET", "approvals")).approvals,
  send: (conversationId, message, requestId) =>
    post("chat", { conversationId, message, requestId, wait: false }),
  decide: (id, decisions) => post(`${at(id)}/decisions`, { decisions, wait: false }),
  decideFor: (user, conversationId, decisions) =>
    post("approvals", { user, conversationId, decisions }),
  resume: (id) => post(`${at(id)}/resume`, { wait: false }),
  cancel: (id) => post(`${at(id)}/cancel`, {}),
  fork: (id, step) => post(`${at(id)}/fork`, { step }),
  delete: (id) => json("DELETE", at(id)),

  /** A thread's events from `start` on. An `EventSource` could not send the key. */
  async *events(id, start, signal) {
    const response = await request("GET", `${at(id)}/events?start=${start}`, { signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (;;) {
      const watchdog = setTimeout(() => reader.cancel().catch(() => {}), SILENCE);
      const reading = reader.read().finally(() => clearTimeout(watchdog));
      const { done, value } = await reading.catch(unreachable);
      if (done) return;
      const lines = value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      for (const line of lines) if (line.startsWith("data:")) yield parse(line.slice(5));
    }
  },
};
