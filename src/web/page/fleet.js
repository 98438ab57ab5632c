// Turns the daemon's lists of hosts and leases into the slots of the map.

/**
 * The reply of `api/fleet`.
 * @typedef {object} Fleet
 * @property {"Connecting" | "Standby" | "Leader"} role
 * @property {string} hostClass
 * @property {string | null} shard
 * @property {boolean} paused
 * @property {boolean} guardTripped
 * @property {boolean} reloadRefused
 * @property {string} configOption What a command needs to reach this daemon's store.
 * @property {[id: string, rack: string | null][]} hosts
 * @property {HostRow[]} hostStates One for each of `hosts`.
 * @property {LeaseRow[]} leases
 */

/** @typedef {[state: string | null, type: string | null, critical: boolean, on: boolean | null, leaseIndex: number | null]} HostRow */
/** @typedef {[key: string, host: string, phase: string | null, reason: string | null, health: Health, on: boolean | null]} LeaseRow */
/** @typedef {"Fine" | "Degraded" | "Stalled"} Health */

/**
 * A host, a lease, or a lease on its host.
 * @typedef {object} Slot
 * @property {string} rack
 * @property {string} host
 * @property {string} type
 * @property {string} hostState Empty for a lease that does not have its host.
 * @property {boolean} critical The host's health is Critical.
 * @property {string} lease
 * @property {string} name The lease's, with its namespace if another lease has the same.
 * @property {string} phase
 * @property {string} reason
 * @property {Health} health
 * @property {boolean} off
 */

export const HOST_STATES = ["Free", "Leased", "Dirty", "Cordoned", "Faulty", "Maintenance"];
/** A lease with one of these reasons has a sign of its own, since its phase would say that all is well. */
export const MARKED_REASONS = ["Paused", "Expired"];
const NO_RACK = "No rack label";
const NO_HOST = "Leases without a host";
export const natural = new Intl.Collator("en", { numeric: true }).compare;
/** @type {Slot} */
const EMPTY = {
  rack: NO_HOST,
  host: "",
  type: "",
  hostState: "",
  critical: false,
  lease: "",
  name: "",
  phase: "Unleased",
  reason: "",
  health: "Fine",
  off: false,
};

/**
 * In the order of the map: racks by name, then what belongs to no rack. A lease that waits for a host follows it.
 * @param {Fleet} fleet
 * @returns {Slot[]}
 */
export function slotsOf(fleet) {
  const leases = leasesOf(fleet);
  const waiting = new Set(leases);
  /** @type {Map<string, Slot>} */
  const hosts = new Map();
  fleet.hosts.forEach(([host, rack], index) => {
    const [state, type, critical = false, on, leaseIndex] = fleet.hostStates[index] ?? [];
    const lease = leases[leaseIndex ?? -1];
    if (lease) waiting.delete(lease);
    const own = { rack: rack || NO_RACK, host, type: type ?? "", hostState: state ?? "Unknown", critical };
    hosts.set(host, { ...EMPTY, off: on === false, ...lease, ...own });
  });
  const slots = [...hosts.values()];
  for (const lease of waiting) {
    const { rack, type } = hosts.get(lease.host) ?? EMPTY;
    slots.push({ ...EMPTY, ...lease, rack, type });
  }
  /** @param {Slot} slot */
  const rank = ({ rack }) => [NO_RACK, NO_HOST].indexOf(rack);
  return slots.sort((a, b) => rank(a) - rank(b) || natural(a.rack, b.rack) || natural(a.host, b.host));
}

/** @param {Fleet} fleet */
function leasesOf(fleet) {
  const namesakes = tally(fleet.leases.map(([key]) => nameIn(key)));
  return fleet.leases.map(([lease, host, phase, reason, health, on]) => {
    const name = isWipe(lease) ? "(wipe)" : namesakes.get(nameIn(lease)) === 1 ? nameIn(lease) : lease;
    return { lease, name, host, phase: phase ?? "New", reason: reason ?? "", health, off: on === false };
  });
}

/**
 * The wipe of a host that has no lease comes in the shape of a lease.
 * @param {string} key
 */
export function isWipe(key) {
  return key.startsWith("hostleased.io/");
}

/** @param {string} key */
function nameIn(key) {
  return key.slice(key.indexOf("/") + 1);
}

/**
 * How often each occurs.
 * @param {string[]} words
 */
export function tally(words) {
  /** @type {Map<string, number>} */
  const totals = new Map();
  for (const word of words) totals.set(word, (totals.get(word) ?? 0) + 1);
  return totals;
}

/**
 * Each state by which the slot can be chosen.
 * @param {Slot} slot
 */
export function statesOf({ phase, health, reason, hostState, critical }) {
  return [phase, health, reason === phase ? "" : reason, hostState, critical ? "Critical" : ""];
}

/**
 * The slots that are of the chosen type and state, and mention every word of the search.
 * @param {Slot[]} slots
 * @param {import("./view.js").View} view
 */
export function filter(slots, { search, state, type }) {
  const words = search.toLowerCase().match(/\S+/g) ?? [];
  /** @param {Slot} slot */
  const mentionsWords = ({ rack, host, type, lease, phase, reason, hostState }) => {
    const text = [rack, host, type, lease, lease && phase, reason, hostState].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  return slots.filter(
    (slot) =>
      (!type || slot.type === type) &&
      (!state || statesOf(slot).includes(state)) &&
      (words.length === 0 || mentionsWords(slot)),
  );
}

/**
 * What the search names exactly: a host, or else each lease of that name.
 * @param {Slot[]} slots
 * @param {string} search
 * @returns {({host: string} | {lease: string})[]}
 */
export function exactMatches(slots, search) {
  const wanted = search.trim().toLowerCase();
  const hosts = slots.filter(({ host, hostState }) => hostState && host.toLowerCase() === wanted);
  if (hosts.length > 0) return hosts.map(({ host }) => ({ host }));
  return slots.filter(({ lease }) => lease && [lease, nameIn(lease)].includes(wanted)).map(({ lease }) => ({ lease }));
}
