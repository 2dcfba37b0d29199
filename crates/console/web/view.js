// The life of one page: its requests end when the visitor leaves, and rest while it is hidden.

import { ApiError, get } from "./api.js";
import { h, paint } from "./dom.js";
import { sentence } from "./format.js";

const RETRY_MS = 2000;

/**
 * The pause between two looks. It grows with the work, so that a page stays cheap on any cluster.
 * @param {number} partitions
 */
export function pace(partitions) {
  return 2000 + partitions * 2;
}

/** @param {unknown} error */
export function explain(error) {
  return sentence(error instanceof Error ? error.message : String(error));
}

export class View {
  #left = new AbortController();

  /**
   * @param {HTMLElement} root
   * @param {import("./api.js").Session} session
   */
  constructor(root, session) {
    this.root = root;
    this.session = session;
  }

  /**
   * A part of the page that can end before the whole does.
   * @param {HTMLElement} root
   */
  part(root) {
    const part = new View(root, this.session);
    this.#left.signal.addEventListener("abort", () => part.leave(), { signal: part.#left.signal });
    return part;
  }

  leave() {
    this.#left.abort();
  }

  /**
   * @param {string} path
   * @param {Record<string, string>} [query]
   */
  get(path, query) {
    return get(path, query, this.#left.signal);
  }

  /**
   * Runs `task` again and again. While it fails, `region` is dimmed under the reason.
   * @param {HTMLElement} region It must be on the page.
   * @param {() => Promise<number>} task Gives the milliseconds until its next run.
   * @returns {() => void} Runs it now.
   */
  keepFresh(region, task) {
    const { signal } = this.#left;
    const notice = h("div", { class: "notice", role: "alert" });
    region.before(notice);
    signal.addEventListener("abort", () => notice.remove());
    let isDue = false;
    let wake = () => {};
    const hurry = () => {
      isDue = true;
      wake();
    };
    document.addEventListener("visibilitychange", () => wake(), { signal });
    signal.addEventListener("abort", () => wake());

    const attempt = async () => {
      try {
        const pause = await task();
        paint(notice);
        region.classList.remove("stale");
        return pause;
      } catch (error) {
        if (signal.aborted) return 0;
        if (!(error instanceof ApiError)) reportError(error);
        const isRefusal = error instanceof ApiError && [400, 403, 404].includes(error.status);
        notice.classList.toggle("refusal", isRefusal);
        paint(notice, explain(error), !isRefusal && h("span", "muted", " Trying again…"));
        region.classList.add("stale");
        return RETRY_MS;
      }
    };
    const repeat = async () => {
      let dueAt = 0;
      while (!signal.aborted) {
        if (!document.hidden && (isDue || Date.now() >= dueAt)) {
          isDue = false;
          dueAt = (await attempt()) + Date.now();
          continue;
        }
        await new Promise((resolve) => {
          wake = () => resolve(null);
          if (!document.hidden && isFinite(dueAt)) setTimeout(wake, dueAt - Date.now());
        });
      }
    };
    repeat();
    return hurry;
  }
}
