// The racks, and the legend that narrows them.

import { byId, element, facts, update } from "./dom.js";
import { HOST_STATES, MARKED_REASONS, statesOf, tally } from "./fleet.js";
import { chooser } from "./view.js";

/** @typedef {import("./fleet.js").Slot} Slot */
/** @typedef {import("./view.js").View} View */

/** With more slots than this, each shrinks to a square without its names. */
const MOST_NAMED = 200;
/** A larger group takes several cards: the browser lays out only the cards that are in sight. */
const CARD_SIZE = 100;
const LEASE_STATES = ["Ready", "Progressing", "Failed", "Deleting", "Degraded", "Stalled"];
/** The legend has these only while a lease is in them. */
const RARE_STATES = ["Allocating", "New", ...MARKED_REASONS];

/** What each card shows, so that one that has not changed is not built again. @type {WeakMap<Element, string>} */
const drawn = new WeakMap();

/**
 * @param {Slot[]} slots Those of any state.
 * @param {View} view
 */
export function drawLegend(slots, view) {
  const totals = tally(slots.flatMap(statesOf));
  const leaseStates = [...LEASE_STATES, ...RARE_STATES.filter((state) => totals.has(state))];
  /** @param {string} state */
  const toggle = (state) => {
    const pressed = state === view.state;
    const sign = [...HOST_STATES, ...leaseStates].includes(state) ? `signed ${state}` : "";
    const className = pressed || totals.has(state) ? sign : `${sign} dispensable`;
    const total = element("b", {}, (totals.get(state) ?? 0).toLocaleString("en"));
    const properties = { id: `state-${state}`, className, tabIndex: -1, ariaPressed: String(pressed) };
    return chooser({ state: pressed ? "" : state }, properties, total, state);
  };
  const other = ["", ...HOST_STATES, ...leaseStates].includes(view.state) ? null : toggle(view.state);
  const type = view.type !== "" && chooser({ type: "" }, { tabIndex: -1, ariaPressed: "true" }, `Type ${view.type} ×`);
  update(byId("states"), [
    element("div", {}, element("small", {}, "Hosts"), type, ...HOST_STATES.map(toggle)),
    element("div", {}, element("small", {}, "Leases"), other, ...leaseStates.map(toggle)),
  ]);
}

/**
 * @param {Slot[]} slots
 * @param {View} view
 * @param {boolean} filtered A rack's other hosts are left out.
 */
export function drawMap(slots, view, filtered) {
  const map = byId("map");
  const named = slots.length <= MOST_NAMED;
  map.classList.toggle("named", named);
  map.classList.toggle("dense", !named);
  const groups = groupByRack(slots);
  const cards = [...map.children];
  /** @param {Slot} slot */
  const isOpen = ({ lease, host, hostState }) =>
    view.lease ? lease === view.lease : hostState !== "" && host === view.host;
  groups.forEach(({ rack, members }, index) => {
    const card = cards[index] ?? map.appendChild(element("section", {}));
    const content = JSON.stringify([members.map(Object.values), named, filtered, members.findIndex(isOpen)]);
    if (drawn.get(card) === content) return;
    drawn.set(card, content);
    const hosts = members.filter((slot) => slot.hostState);
    const free = hosts.filter((slot) => slot.hostState === "Free");
    const text = filtered ? `${hosts.length} shown` : `${free.length} of ${hosts.length} free`;
    const total = hosts.length > 0 && element("small", {}, text);
    update(card, [
      element("h2", {}, element("span", { title: rack }, rack), total),
      element("div", {}, ...members.map((slot) => tile(slot, named, isOpen(slot)))),
    ]);
  });
  for (const extra of cards.slice(groups.length)) extra.remove();
}

/** @param {Slot[]} slots */
function groupByRack(slots) {
  /** @type {{rack: string, members: Slot[]}[]} */
  const groups = [];
  for (const slot of slots) {
    const last = groups.at(-1);
    if (last?.rack === slot.rack && last.members.length < CARD_SIZE) last.members.push(slot);
    else groups.push({ rack: slot.rack, members: [slot] });
  }
  return groups;
}

/**
 * What choosing a slot opens.
 * @param {Slot} slot
 */
export function subjectOf({ lease, host }) {
  return lease ? { lease } : { host };
}

/**
 * All that the map knows of a slot, in one line.
 * @param {Slot} slot
 */
export function summaryOf({ host, type, hostState, critical, lease, phase, reason, health, off }) {
  const states = [lease && phase, reason, health !== "Fine" && health, hostState, critical && "Critical", off && "off"];
  return facts(hostState ? host : host && `Waits for ${host}`, type, lease, ...states);
}

/**
 * @param {Slot} slot
 * @param {boolean} named
 * @param {boolean} open
 */
function tile(slot, named, open) {
  const { host, type, hostState, critical, lease, name, phase, reason, health, off } = slot;
  const title = summaryOf(slot);
  const mark = MARKED_REASONS.includes(reason) && reason;
  const looks = [lease && phase, mark, health, hostState || "waiting", critical && "Critical", off && "off"];
  const className = ["slot", ...looks].filter(Boolean).join(" ");
  // Without a label, a screen reader would name a square by its sign alone.
  const properties = { className, title, ariaLabel: title, tabIndex: -1, ariaCurrent: open ? "true" : null };
  const node = chooser(subjectOf(slot), properties);
  if (named) {
    const atRest = critical ? "Critical" : off && "off";
    node.append(
      element("b", {}, hostState ? host : host && `→ ${host}`),
      element("span", { className: lease ? "" : "quiet" }, name || type),
      element("small", {}, lease ? (reason === "Ready" ? atRest : reason) : hostState),
    );
  }
  return node;
}
