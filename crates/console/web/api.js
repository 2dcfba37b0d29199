// The JSON API, and the shapes of its answers.

/**
 * @typedef {{version: string, user: ?string, logins: boolean, read_only: boolean}} Session
 * @typedef {{id: number, state: "up" | "silent" | "down", address: ?string, rack: ?string,
 *   replicas: number, leaders: number, bytes: ?number}} Broker
 * @typedef {{name: string, internal: boolean, partitions: number, replication_factor: ?number,
 *   under_replicated: number, offline: number, written: ?number, bytes: ?number}} TopicLine
 * @typedef {{time: number, controller: ?number, brokers: Broker[], topics: TopicLine[]}} Cluster
 * @typedef {{partition: number, leader: ?number, replicas: number[], isr: number[],
 *   start: ?number, end: ?number, bytes: ?number}} Partition
 * @typedef {{name: string, id: ?string, internal: boolean, running_brokers: number[],
 *   partitions: Partition[]}} Topic
 * @typedef {?{size: number, truncated: boolean, text?: string, base64?: string}} Payload
 */

const TOKEN = "zooka-token";

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} path
 * @param {RequestInit} options
 * @returns {Promise<any>}
 */
async function call(path, options) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = {
    "Content-Type": "application/json",
    ...(token && { Authorization: `Bearer ${token}` }),
  };
  let response, answer;
  try {
    response = await fetch(`api/v1/${path}`, { ...options, headers });
    answer = await response.json();
  } catch {
    options.signal?.throwIfAborted();
    throw new ApiError(0, "the console does not answer; the process that serves it may have ended");
  }
  if (response.status === 401 && path !== "session") dispatchEvent(new Event("logout"));
  if (!response.ok) throw new ApiError(response.status, answer.error);
  return answer;
}

/**
 * @param {string} path
 * @param {Record<string, string>} [query]
 * @param {AbortSignal} [signal]
 */
export function get(path, query, signal) {
  return call(query ? `${path}?${new URLSearchParams(query)}` : path, { signal });
}

/**
 * @param {"POST" | "DELETE"} method
 * @param {string} path
 * @param {object} [body]
 */
export function send(method, path, body = {}) {
  return call(path, { method, body: JSON.stringify(body) });
}

/**
 * @param {string} user
 * @param {string} password
 */
export async function logIn(user, password) {
  sessionStorage.setItem(TOKEN, (await send("POST", "session", { user, password })).token);
}

export async function logOut() {
  try {
    await send("DELETE", "session");
  } finally {
    sessionStorage.removeItem(TOKEN);
    dispatchEvent(new Event("logout"));
  }
}
