// Keeping up with a thread's events, across lost connections and restarts of the server.

import { ApiError, api } from "./api.js";
import { sleep } from "./dom.js";

const FIRST_PAUSE = 500;
const LONGEST_PAUSE = 5000;

export class Follower {
  /** The position of the next stored event. */
  position = 0;
  isActive = false;
  #thread;
  #listener;
  #stopping = new AbortController();
  #isWanted = false;

  /** `listener` has `connected()`, `event(event)`, `lost()`, `ended(outcome)`, `refused(error)`. */
  constructor(thread, listener) {
    this.#thread = thread;
    this.#listener = listener;
  }

  /** Follow until the thread is at rest. */
  async follow() {
    this.#isWanted = true;
    if (this.isActive) return;
    this.isActive = true;
    try {
      let outcome;
      // A stream that was open when `follow` was called again may end on older news.
      while (this.#isWanted) {
        this.#isWanted = false;
        outcome = await this.#untilAtRest();
      }
      if (outcome) this.#listener.ended(outcome);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      this.#listener.refused(error);
    } finally {
      this.isActive = false;
    }
  }

  /** Stop for good. */
  stop() {
    this.#stopping.abort();
  }

  async #untilAtRest() {
    const { signal } = this.#stopping;
    let pause = FIRST_PAUSE;
    while (!signal.aborted) {
      try {
        for await (const event of api.events(this.#thread, this.position, signal)) {
          if (signal.aborted) return;
          if (event.type === "start") {
            pause = FIRST_PAUSE;
            this.#listener.connected();
          } else if (event.type !== "done") {
            if ("position" in event) this.position = event.position + 1;
            this.#listener.event(event);
          } else if (event.status !== "unfinished") {
            return event;
          }
        }
      } catch (error) {
        if (!isPassing(error)) throw error;
      }
      if (signal.aborted) return;
      this.#listener.lost();
      await sleep(pause);
      pause = Math.min(pause * 2, LONGEST_PAUSE);
    }
  }
}

const isPassing = (error) =>
  error instanceof ApiError && ([0, 429].includes(error.status) || error.status >= 500);
