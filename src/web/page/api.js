// Asks the daemon.

/** Enough to fetch a large fleet through a slow tunnel. */
const TIMEOUT_MS = 30_000;

/**
 * Fails unless the answer is a success, 304 or 404.
 * @param {string} path
 * @param {HeadersInit} [headers]
 */
export async function get(path, headers) {
  const reply = await fetch(path, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (reply.ok || reply.status === 304 || reply.status === 404) return reply;
  throw new Error(`${path}: HTTP ${reply.status}`);
}

/**
 * One thing that the panel shows, fetched on demand.
 * @template T
 */
export class Resource {
  /** Undefined until it has come, and null if there is no such thing. @type {T | null | undefined} */
  value;
  failed = false;
  #path = "";
  /** @type {string | undefined} */
  #version;
  /** @type {object | undefined} */
  #request;

  /**
   * Fetches `path`, unless it has that version or is still fetching. What it had of another path is dropped at once.
   * @param {string} path Empty for nothing.
   * @param {string} version
   * @param {() => void} then
   */
  async follow(path, version, then) {
    if (path !== this.#path) {
      this.#path = path;
      this.value = this.#version = this.#request = undefined;
      this.failed = false;
    }
    if (!path || this.#request || version === this.#version) return;
    const request = (this.#request = {});
    this.#version = version;
    const value = await get(path)
      .then((reply) => (reply.ok ? reply.json() : null))
      .catch(() => undefined);
    if (this.#request !== request) return;
    this.#request = undefined;
    this.failed = value === undefined;
    if (!this.failed) this.value = value;
    then();
  }
}
