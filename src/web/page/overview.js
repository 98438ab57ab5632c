// What needs attention, what is under way, and what is free.

import { byId, count, element, facts, update } from "./dom.js";
import { HOST_STATES, natural, tally } from "./fleet.js";
import { quiet } from "./text.js";
import { chooser } from "./view.js";

/** @typedef {import("./fleet.js").Slot} Slot */

/** Nothing is wrong with a lease in one of these, and nothing is being done for it. */
const ON_HOLD = ["Paused", "HostMaintenance", "Expired"];

/**
 * @param {Slot[]} slots
 * @param {string} doubt Why it would be wrong to say that all is well. Empty if nothing speaks against that.
 */
export function drawOverview(slots, doubt) {
  const leases = slots.filter((slot) => slot.lease);
  const troubled = leases.filter((slot) => slot.health !== "Fine");
  const unready = leases.filter((slot) => slot.health === "Fine" && slot.reason !== "Ready");
  const held = unready.filter((slot) => ON_HOLD.includes(slot.reason));
  const busy = unready.filter((slot) => !ON_HOLD.includes(slot.reason));
  const attention = [...leaseRows(troubled), ...rows(slots.map(hostTrouble).filter(Boolean), "host")];
  const allClear = !doubt && held.length === 0 && "No lease is degraded or stalled, and no host is faulty.";
  update(byId("overview"), [
    element("h3", {}, "Needs attention"),
    doubt !== "" && element("p", { className: "doubt" }, doubt),
    ...(attention.length === 0 && !doubt ? [quiet(allClear || "Only what is on hold.")] : attention),
    ...section("On hold", leaseRows(held)),
    ...section("Under way", leaseRows(busy)),
    ...section("Free hosts", typeRows(slots.filter((slot) => slot.hostState))),
  ]);
}

/**
 * A dirty host that has a lease is being wiped.
 * @param {Slot} slot
 */
function hostTrouble({ hostState, critical, lease }) {
  if (hostState === "Faulty" || (hostState === "Dirty" && !lease)) return hostState;
  return critical && hostState === "Leased" ? "Critical" : "";
}

/**
 * @param {string} heading
 * @param {Element[]} content
 */
function section(heading, content) {
  return content.length === 0 ? [] : [element("h3", {}, heading), ...content];
}

/** @param {Slot[]} slots */
function leaseRows(slots) {
  /** @param {Slot} slot */
  const stateOf = ({ reason, health, phase }) => reason || (health === "Fine" ? phase : health);
  return rows(slots.map(stateOf), "lease", tally(slots.filter((slot) => slot.health === "Stalled").map(stateOf)));
}

/**
 * @param {string[]} states
 * @param {string} noun
 * @param {Map<string, number>} stalled How many in each state wait for a person. Those states come first.
 */
function rows(states, noun, stalled = new Map()) {
  return [...tally(states)]
    .sort(([a, inA], [b, inB]) => Number(stalled.has(b)) - Number(stalled.has(a)) || inB - inA)
    .map(([state, total]) => {
      const note = stalled.has(state) ? `${stalled.get(state)?.toLocaleString("en")} waiting for a person` : "";
      return line({ state, type: "" }, state, count(total, noun), note);
    });
}

/** @param {Slot[]} hosts */
function typeRows(hosts) {
  const totals = tally(hosts.map(({ type, hostState }) => `${hostState} ${type}`));
  return [...tally(hosts.map(({ type }) => type))]
    .sort(([a], [b]) => natural(a, b))
    .map(([type, total]) => {
      /** @param {string} state */
      const number = (state) => (totals.get(`${state} ${type}`) ?? 0).toLocaleString("en");
      const taken = HOST_STATES.filter((state) => state !== "Free" && number(state) !== "0");
      const others = facts(...taken.map((state) => `${number(state)} ${state.toLowerCase()}`));
      const free = `${number("Free")} of ${total.toLocaleString("en")} free`;
      return line({ state: "Free", type }, type || "No type", free, others);
    });
}

/**
 * @param {{state: string, type: string}} change
 * @param {string} name
 * @param {string} total
 * @param {string} note
 */
function line(change, name, total, note) {
  const parts = [element("span", {}, name), element("b", {}, total), note !== "" && element("small", {}, note)];
  return chooser({ ...change, search: "" }, { className: "line" }, ...parts);
}
