// Words, times and commands, as the panels show them.

import { element } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */

let configOption = "";

/** @param {string} option What each of our commands needs, to reach this daemon's store. */
export function setConfigOption(option) {
  configOption = option;
}

/** @param {string} text */
function runnable(text) {
  return configOption && text.startsWith("hostleased ") ? `${text} ${configOption}` : text;
}

/**
 * Sets `quoted` words as code.
 * @param {string} text
 */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? element("code", {}, runnable(part)) : part));
}

/**
 * Only for what the daemon suggests, never for a tenant's or a playbook's text.
 * @param {string} text
 */
export function command(text) {
  const copy = element("button", { name: "copy", value: runnable(text), ariaLabel: "Copy the command" }, "Copy");
  return element("div", { className: "command" }, element("pre", {}, runnable(text)), copy);
}

/** @param {string} text */
export function quiet(text) {
  return element("p", { className: "quiet" }, text);
}

/**
 * @param {string | null} text
 * @param {Intl.DateTimeFormatOptions} [format]
 */
export function time(text, format) {
  if (!text) return null;
  const date = new Date(text);
  const today = date.toDateString() === new Date().toDateString();
  const shown = today ? date.toLocaleTimeString([], format) : date.toLocaleString([], format);
  return element("time", { dateTime: text, title: text }, shown);
}

/**
 * A time to act by. It names its zone, since the daemon's messages and commands use UTC.
 * @param {string | null} text
 */
export function dueTime(text) {
  return time(text, { timeZoneName: "short" });
}

/**
 * Names with their values. One whose value is not known is left out.
 * @param {[name: string, value: Child][]} entries
 */
export function definitions(entries) {
  const known = entries.filter(([, value]) => value);
  return element("dl", {}, ...known.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
}

/**
 * An entry in a list of jobs, conditions or history.
 * @param {Node | string} name
 * @param {string} state
 * @param {string | null} when
 * @param {string} note
 */
export function row(name, state, when, note) {
  const value = element("b", { className: state === "False" ? "quiet" : "" }, state);
  const more = note !== "" && element("p", {}, ...prose(note));
  return element("li", {}, element("span", {}, name), value, time(when), more);
}

/** @param {boolean | null} on */
export function power(on) {
  return on === null ? "" : `powered ${on ? "on" : "off"}`;
}
