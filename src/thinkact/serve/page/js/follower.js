// Keeping up with a thread's events, across lost connections and restarts of the server.

import { ApiError, api } from "./api.js";

const FIRST_PAUSE = 500;
const LONGEST_PAUSE = 5000;

export class Follower {
  /** The position of the next stored event. */
  position = 0;
  #id;
  #listener;
  #stream = null;

  /** `listener` has `connected()`, `event(event)`, `lost()` and `ended(outcome)`. */
  constructor(id, listener) {
    this.#id = id;
    this.#listener = listener;
  }

  /** Resolves when the thread is at rest, or on `stop`. Throws if the server refuses for good. */
  async follow() {
    this.stop();
    const { signal } = (this.#stream = new AbortController());
    let pause = FIRST_PAUSE;
    while (!signal.aborted) {
      try {
        for await (const event of api.events(this.#id, this.position, signal)) {
          if (signal.aborted) return;
          if (event.type === "start") {
            pause = FIRST_PAUSE;
            this.#listener.connected();
          } else if (event.type !== "done") {
            if ("position" in event) this.position = event.position + 1;
            this.#listener.event(event);
          } else if (event.status !== "unfinished") {
            return this.#listener.ended(event);
          }
        }
      } catch (error) {
        if (!isPassing(error)) throw error;
      }
      if (signal.aborted) return;
      this.#listener.lost();
      await new Promise((resolve) => setTimeout(resolve, pause));
      pause = Math.min(pause * 2, LONGEST_PAUSE);
    }
  }

  stop() {
    this.#stream?.abort();
  }
}

const isPassing = (error) =>
  error instanceof ApiError && ([0, 429].includes(error.status) || error.status >= 500);
