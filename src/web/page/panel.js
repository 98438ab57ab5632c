// The side panel, which shows the chosen lease or host and never anything else.

import { Resource } from "./api.js";
import { byId, element, update } from "./dom.js";
import { hostDetails } from "./host.js";
import { leaseDetails } from "./lease.js";
import { summaryOf } from "./map.js";
import { quiet } from "./text.js";
import { chooser } from "./view.js";

/** History costs the store a read, so it is fetched when the host changes, and otherwise this seldom. */
const HISTORY_MS = 30_000;

/** @type {Resource<import("./lease.js").LeaseReport>} */
const leaseReport = new Resource();
/** @type {Resource<import("./host.js").HostReport>} */
const hostReport = new Resource();
/** @type {Resource<import("./host.js").History>} */
const history = new Resource();

/**
 * @typedef {object} Situation
 * @property {import("./fleet.js").Slot[]} slots
 * @property {number} polls Rises with each answer about the fleet.
 * @property {string} blindness Why the fleet is not known as it is now. Empty if it is.
 */

/**
 * @param {import("./view.js").View} view
 * @param {Situation} situation
 * @param {() => void} redraw Called when something has been fetched.
 */
export function drawPanel(view, { slots, polls, blindness }, redraw) {
  const { lease } = view;
  const host = lease ? "" : view.host;
  const [namespace = "", name = ""] = lease.split(/\/(.*)/);
  const related = host ? slots.filter((slot) => slot.host === host) : [];
  const period = JSON.stringify([related, Math.floor(Date.now() / HISTORY_MS)]);
  void leaseReport.follow(lease && `api/lease?${new URLSearchParams({ namespace, name })}`, `${polls}`, redraw);
  void hostReport.follow(host && `api/host?${new URLSearchParams({ id: host })}`, `${polls}`, redraw);
  void history.follow(host && `api/history?${new URLSearchParams({ id: host })}`, period, redraw);

  const panel = byId("panel");
  panel.hidden = !lease && !host;
  if (panel.hidden) return update(panel, []);
  const { value, failed } = lease ? leaseReport : hostReport;
  const doubt = blindness || (failed ? "The daemon did not answer, so this may be out of date." : "");
  const absence = value === null ? `This daemon has no such ${lease ? "lease" : "host"} now.` : "Reading…";
  const details =
    (leaseReport.value && leaseDetails(leaseReport.value, slots)) ||
    (hostReport.value && hostDetails(hostReport.value, related, history));
  const last = slots.find((slot) => (lease ? slot.lease === lease : slot.hostState && slot.host === host));
  const unknown = [quiet("The details cannot be shown."), last ? quiet(`Last known: ${summaryOf(last)}`) : null];
  update(panel, [
    element(
      "div",
      { className: "top" },
      element("h2", { id: "title" }, lease || host),
      chooser({ lease: "" }, { className: "close", ariaLabel: "Close" }, "×"),
      doubt !== "" && element("p", { className: "doubt" }, doubt),
    ),
    ...(details || (doubt ? unknown : [quiet(absence)])),
  ]);
}
