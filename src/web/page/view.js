// What the reader has chosen. It lives in the address, so that a view can be shared and Back works.

import { element } from "./dom.js";

/** @typedef {{search: string, state: string, type: string, lease: string, host: string}} View */

/** @returns {View} */
export function currentView() {
  const chosen = new URLSearchParams(location.hash.slice(1));
  /** @param {keyof View} name */
  const get = (name) => chosen.get(name) ?? "";
  return { search: get("search"), state: get("state"), type: get("type"), lease: get("lease"), host: get("host") };
}

/**
 * A lease and a host share the panel, so naming either closes the other.
 * @param {Partial<View>} change
 * @param {"pushState" | "replaceState"} how Whether Back undoes it as a step of its own.
 */
export function choose(change, how = "pushState") {
  const closed = "lease" in change || "host" in change ? { lease: "", host: "" } : {};
  const chosen = Object.entries({ ...currentView(), ...closed, ...change }).filter(([, value]) => value);
  const hash = chosen.length === 0 ? "" : `#${new URLSearchParams(chosen)}`;
  // Going to the address would move the focus, and scroll.
  history[hash === location.hash ? "replaceState" : how](null, "", hash || location.pathname);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/**
 * A button that makes `change`.
 * @param {Partial<View>} change
 * @param {Partial<HTMLButtonElement>} properties
 * @param {...import("./dom.js").Child} children
 */
export function chooser(change, properties, ...children) {
  return element("button", { name: "choose", value: JSON.stringify(change), ...properties }, ...children);
}
