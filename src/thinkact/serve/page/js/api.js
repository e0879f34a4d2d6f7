// The server's own API. Addresses are relative, as the app may be mounted under a prefix.

import { parse } from "./json.js";
import { tabStorage } from "./storage.js";

// The server pings every 15 s, so a stream that is silent for this long has died unnoticed.
const SILENCE = 45_000;
// A request of up to this many characters is finished even if the tab closes.
const OUTLIVES_TAB = 10_000;

/** `status` is 0 when the server could not be reached. `details` is the reply's `error`. */
export class ApiError extends Error {
  constructor(status, details = {}) {
    super(details.message);
    this.status = status;
    this.details = details;
  }
}

export const session = {
  /** Whom the page was drawn for. The server refuses a request if someone else is signed in. */
  user: null,
  /** Called with the error when the caller is signed out, or is no longer `user`. */
  onEnd() {},
};

async function request(method, path, { body: fields, signal } = {}) {
  const [key, user] = [tabStorage.get("key"), session.user];
  const body = fields && JSON.stringify(fields);
  const headers = {
    ...(key && { Authorization: `Bearer ${key}` }),
    ...(user && { "Thinkact-User": encodeURIComponent(user) }),
    ...(body && { "Content-Type": "application/json" }),
  };
  const keepalive = body?.length < OUTLIVES_TAB;
  const sent = fetch(path, { method, headers, signal, body, keepalive });
  const response = await sent.catch(unreachable);
  if (response.ok) return response;
  const reply = await response.json().catch(() => null); // a proxy's page, perhaps
  const error = new ApiError(response.status, reply?.error);
  const isCurrent = key === tabStorage.get("key") && user === session.user;
  if (isCurrent && (error.status === 401 || error.details.code === "other_user")) {
    session.onEnd(error);
  }
  throw error;
}

function unreachable() {
  throw new ApiError(0);
}

async function json(method, path, options) {
  return parse(await (await request(method, path, options)).text().catch(unreachable));
}

const get = (path, signal) => json("GET", path, { signal });
const post = (path, body) => json("POST", path, { body });

function query(values) {
  const given = Object.entries(values).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** The body of `POST chat`, from what the message box gives. */
const chat = ({ text, files, requestId }) => ({
  message: text,
  files: files.map(({ name, data }) => ({ name, data })),
  requestId,
  timezone: Intl.DateTimeFormat().resolvedOptions().timeZone,
  wait: false,
});

/** A thread is named by its `conversationId` and its `user` together. */
const at = ({ conversationId, user }, part = "", values = {}) =>
  `threads/${encodeURIComponent(conversationId)}${part}${query({ user, ...values })}`;

// Nothing here waits for a run: `events` is the one way in which the page learns what happened.
export const api = {
  /** A server with no users shows every step to everyone. */
  agent: async () => ({ mayInspect: true, ...(await get("agent")) }),
  /** The server searches only so many threads at a time, so filling a page may take several. */
  async threads(filter, limit) {
    const threads = [];
    let next;
    do {
      const wanted = { ...filter, limit: limit - threads.length, offset: next };
      const page = await get(`threads${query(wanted)}`);
      threads.push(...page.threads);
      next = page.next;
    } while (next !== undefined && threads.length < limit);
    return { threads, next };
  },
  thread: (thread, signal) => get(at(thread), signal),
  prompt: (thread, position) => get(at(thread, `/prompt/${position}`)),
  approvals: (limit) => get(`approvals${query({ others: true, limit })}`),
  decided: (before) => get(`approvals/decided${query({ others: true, before })}`),
  handoffs: (limit) => get(`handoffs${query({ limit })}`),
  begin: (message) => post("chat", chat(message)),
  /** `answers` is the id of the question that the reader sees, or null if there is none. */
  send: ({ conversationId, user }, message, answers) =>
    post(`chat${query({ user })}`, { ...chat(message), conversationId, answers, mustExist: true }),
  reply: (thread, { text, requestId }) =>
    post(at(thread, "/reply"), { text, requestId, wait: false }),
  handBack: (thread, note, requestId) =>
    post(at(thread, "/hand-back"), { note, requestId, wait: false }),
  /** A file's bytes. A plain link or an `<img>` could not send the key. */
  async file(thread, { digest, name }) {
    const response = await request("GET", at(thread, `/files/${digest}`, { name }));
    return response.blob().catch(unreachable);
  },
  decide(thread, id, decision) {
    // With nobody signed in, the server would record the decision as the thread's user's own.
    const signed = session.user ? decision : { ...decision, by: "api" };
    return post(at(thread, "/decisions"), { decisions: { [id]: signed }, wait: false });
  },
  resume: (thread) => post(at(thread, "/resume"), { wait: false }),
  cancel: (thread) => post(at(thread, "/cancel"), {}),
  fork: (thread, step, requestId) => post(at(thread, "/fork"), { step, requestId }),
  rename: (thread, title) => json("PATCH", at(thread), { body: { title } }),
  delete: (thread) => json("DELETE", at(thread)),
  facts: () => get("memory"),
  editFact: (id, text) => json("PATCH", `memory/${encodeURIComponent(id)}`, { body: { text } }),
  forget: (id) => json("DELETE", `memory/${encodeURIComponent(id)}`),

  /** A thread's events from `start` on. An `EventSource` could not send the key. */
  async *events(thread, start, signal) {
    const response = await request("GET", at(thread, "/events", { start }), { signal });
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
