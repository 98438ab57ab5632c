// One lease in full.

import { element, facts } from "./dom.js";
import { isWipe, MARKED_REASONS, natural } from "./fleet.js";
import { command, definitions, dueTime, power, prose, row } from "./text.js";
import { chooser } from "./view.js";

/**
 * The reply of `api/lease`.
 * @typedef {object} LeaseReport
 * @property {string} namespace
 * @property {string} name
 * @property {string} host
 * @property {string} template
 * @property {string | null} phase
 * @property {string | null} reason
 * @property {import("./fleet.js").Health} health
 * @property {boolean | null} poweredOn
 * @property {string | null} access
 * @property {string | null} deletesAt
 * @property {boolean} locked
 * @property {{deadline: string | null, group: string | null, members: string[], hostType: string | null}} terms
 * @property {{cause: string, next: string, at: string | null, command: string | null}} explanation
 * @property {{type: string, status: string, reason: string, message: string, since: string | null}[]} conditions
 * @property {{id: string, type: string, state: string, launched: string | null, note: string, link: string | null}[]} jobs
 */

/**
 * @param {LeaseReport} report
 * @param {import("./fleet.js").Slot[]} slots
 */
export function leaseDetails(report, slots) {
  const { cause, next, at, command: suggestion } = report.explanation;
  const { host, access, terms } = report;
  const key = `${report.namespace}/${report.name}`;
  const holder = slots.find((slot) => slot.host === host && slot.hostState && slot.lease !== key)?.lease ?? "";
  const mark = MARKED_REASONS.find((reason) => reason === report.reason) ?? "";
  const noAccess = report.reason === "Ready" && !isWipe(key) && "No job has reported how to log in.";
  const members = terms.members
    .toSorted(natural)
    .map((name) =>
      chooser({ lease: `${report.namespace}/${name}` }, { className: "link", disabled: name === report.name }, name),
    );
  return [
    element("p", { className: "quiet" }, facts(host, report.template, power(report.poweredOn))),
    element(
      "div",
      { className: `verdict ${report.phase ?? "New"} ${mark} ${report.health}` },
      element("strong", {}, facts(report.phase ?? "New", report.reason, report.health !== "Fine" && report.health)),
      element("p", {}, ...withLink(cause, report.jobs)),
    ),
    definitions([
      ["Host", host && chooser({ host }, { className: "link" }, host)],
      ["Held by", holder && chooser({ lease: holder }, { className: "link" }, holder)],
      ["Asks for", !host && (terms.hostType === "*" ? "Any type" : terms.hostType)],
      ["Access", access ? element("span", {}, ...prose(access)) : noAccess],
      ["Deadline", terms.deadline ? deadline(terms.deadline) : "None"],
      ["Wiped from", report.deletesAt && deadline(report.deletesAt)],
      ["Locked", report.locked && "Yes"],
      ["Group", terms.group],
      ["Members", members.length > 0 && element("span", {}, ...members)],
    ]),
    element("h3", {}, "What happens next"),
    element("p", {}, ...prose(next), at && " Due ", dueTime(at), at && "."),
    element("div", {}, suggestion && command(suggestion)),
    element("h3", { hidden: report.jobs.length === 0 }, "Jobs"),
    element("ol", { id: "jobs" }, ...report.jobs.map(job).reverse()),
    element("h3", {}, "Conditions"),
    element("ul", { id: "conditions" }, ...report.conditions.map((each) => condition(each, [cause, access ?? ""]))),
  ];
}

/** @param {string} text */
function deadline(text) {
  return element("span", {}, dueTime(text), ` (${fromNow(text)})`);
}

/** @param {string} text */
function fromNow(text) {
  const minutes = (Date.parse(text) - Date.now()) / 60_000;
  const words = new Intl.RelativeTimeFormat("en");
  if (Math.abs(minutes) < 120) return words.format(Math.trunc(minutes), "minute");
  const hours = Math.round(minutes / 60);
  return Math.abs(hours) < 48 ? words.format(hours, "hour") : words.format(Math.round(hours / 24), "day");
}

/**
 * An address in a message becomes a link only if it is that of one of the lease's jobs.
 * @param {string} text
 * @param {LeaseReport["jobs"]} jobs
 */
function withLink(text, jobs) {
  const job = jobs.find(({ link }) => link && text.endsWith(link));
  return job?.link ? [...prose(text.slice(0, -job.link.length)), anchor(job.link, `Open job ${job.id}`)] : prose(text);
}

/**
 * @param {string} href
 * @param {string} text
 */
function anchor(href, text) {
  return element("a", { href, target: "_blank", rel: "noreferrer" }, text);
}

/** @param {LeaseReport["jobs"][number]} job */
function job({ id, type, state, launched, note, link }) {
  const name = `${type} ${id}`;
  return row(link ? anchor(link, name) : name, state, launched, note);
}

/**
 * @param {LeaseReport["conditions"][number]} condition
 * @param {string[]} said What the panel has said already, which several conditions repeat.
 */
function condition({ type, status, reason, message, since }, said) {
  const isNews = (status !== "False" || type === "HostHealthy") && !said.some((text) => text.includes(message));
  const item = row(type, status, since, isNews ? message : "");
  item.title = `${reason}: ${message.replaceAll("`", "")}`;
  return item;
}
