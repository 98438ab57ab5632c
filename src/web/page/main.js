// Keeps the page in step with the daemon and with what the reader has chosen.

import { get } from "./api.js";
import { byId, count, element, facts, update } from "./dom.js";
import { exactMatches, filter, isWipe, slotsOf } from "./fleet.js";
import { currentPlace, moveByArrows, returnTo } from "./focus.js";
import { drawLegend, drawMap, subjectOf } from "./map.js";
import { drawOverview } from "./overview.js";
import { drawPanel } from "./panel.js";
import { command, setConfigOption } from "./text.js";
import { choose, chooser, currentView } from "./view.js";

const POLL_MS = 1000;
/** An answer that takes longer than this makes the page stale, well before the request is given up. */
const LATE_MS = 2500;
const TOAST_MS = 2000;
const BLIND = {
  Connecting: "The daemon cannot reach its store, so the state of the fleet is not known, and nothing is done.",
  Standby: "This daemon is a standby. The leader's dashboard shows the fleet.",
  Leader: "",
};
const PAUSED = "The setting “paused” is on: nothing is launched, cancelled or reset.";
const GUARD_TRIPPED = "The guard has tripped, and disruptions are held.";
const RELOAD_REFUSED = "The latest reload was refused, so the daemon still runs on its earlier configuration.";

const search = /** @type {HTMLInputElement} */ (byId("search"));
/** @type {import("./fleet.js").Fleet | undefined} */
let fleet;
/** @type {import("./fleet.js").Slot[]} */
let slots = [];
let fleetTag = "";
let polls = 0;
/** Only an answer about the fleet clears this. */
let stale = false;
/** @type {Date | undefined} */
let answered;
/** Where the keyboard was when the panel opened. @type {import("./focus.js").Place | undefined} */
let opener;
let toastTimer = 0;

/** Returns whether it has changed. */
async function fetchFleet() {
  const reply = await get("api/fleet", { "If-None-Match": fleetTag });
  if (reply.status === 304) return false;
  /** @type {import("./fleet.js").Fleet} */
  const fresh = await reply.json();
  // Only the leader knows the leases. Elsewhere every host would look unleased.
  slots = fresh.role === "Leader" ? slotsOf(fresh) : [];
  [fleet, fleetTag] = [fresh, reply.headers.get("ETag") ?? ""];
  setConfigOption(fresh.configOption);
  return true;
}

async function poll() {
  if (!document.hidden) {
    const late = setTimeout(markStale, LATE_MS);
    const changed = await fetchFleet().catch(() => undefined);
    clearTimeout(late);
    if (changed === undefined) markStale();
    else {
      const wasStale = stale;
      [stale, answered, polls] = [false, new Date(), polls + 1];
      keepingFocus(changed || wasStale ? drawAll : drawDetails);
    }
  }
  setTimeout(poll, POLL_MS);
}

function markStale() {
  if (stale) return;
  stale = true;
  keepingFocus(drawAll);
}

/** Why the fleet is not known as it is now. Empty if it is. */
function blindness() {
  if (!stale) return fleet ? BLIND[fleet.role] : "";
  const age = answered ? ` This page is stale: it shows the fleet as of ${answered.toLocaleTimeString()}.` : "";
  return `The daemon does not answer.${age}`;
}

/** @param {() => void} draw */
function keepingFocus(draw) {
  const place = currentPlace();
  draw();
  returnTo(place);
}

function drawDetails() {
  drawPanel(currentView(), { slots, polls, blindness: blindness() }, () => keepingFocus(drawDetails));
}

function drawAll() {
  const view = currentView();
  const shown = filter(slots, view);
  const leader = fleet?.role === "Leader" ? fleet : undefined;
  const leases = leader?.leases.filter(([key]) => !isWipe(key)) ?? [];
  const totals = leader ? [count(leader.hosts.length, "host"), count(leases.length, "lease")] : [];
  const names = [fleet && `class ${fleet.hostClass}`, fleet?.shard && `shard ${fleet.shard}`];
  const filtered = Boolean(view.search || view.state || view.type);
  document.title = facts(headline(), "hostleased");
  document.body.classList.toggle("stale", stale);
  document.body.classList.toggle("filtered", filtered);
  byId("daemon").textContent = facts(...names, ...totals);
  byId("states").hidden = !leader;
  byId("map").hidden = shown.length === 0;
  update(byId("matches"), leader && filtered ? matches(shown.length) : []);
  update(byId("notices"), [
    blindness() !== "" && element("p", { className: "alarm" }, blindness()),
    Boolean(fleet?.paused) && element("p", {}, PAUSED),
    Boolean(fleet?.guardTripped) && element("div", {}, GUARD_TRIPPED, command("hostleased clear --guard")),
    Boolean(fleet?.reloadRefused) && element("div", {}, RELOAD_REFUSED, command("hostleased check")),
  ]);
  drawLegend(filter(slots, { ...view, state: "" }), view);
  drawMap(shown, view, filtered);
  drawOverview(slots, doubt());
  drawDetails();
}

/**
 * The counts follow the filter, so "0 Failed" must not pass for the whole fleet.
 * @param {number} shown
 */
function matches(shown) {
  const some = `Filtered: ${shown.toLocaleString("en")} of ${slots.length.toLocaleString("en")} shown. `;
  const reset = chooser({ search: "", state: "", type: "" }, { className: "link" }, "Show all");
  return [shown === 0 ? "Nothing matches. " : some, reset];
}

/** The worst news, for the tab's title. A hidden tab does not ask, so it has none. */
function headline() {
  if (document.hidden) return "";
  if (stale) return "Stale";
  if (fleet?.role === "Connecting") return "No store";
  if (fleet?.role === "Standby") return "Standby";
  if (fleet?.paused) return "Paused";
  if (fleet?.guardTripped) return "Guard tripped";
  if (fleet?.reloadRefused) return "Reload refused";
  const stalled = slots.filter((slot) => slot.health === "Stalled").length;
  return stalled > 0 ? `${stalled.toLocaleString("en")} stalled` : "";
}

/** Why the overview must not say that all is well. */
function doubt() {
  if (!fleet || blindness()) return "Not known now.";
  if (fleet.paused) return "Everything is paused.";
  if (fleet.guardTripped) return "The guard has tripped.";
  return fleet.reloadRefused ? "A reload was refused." : "";
}

/** Takes the keyboard into a panel that opens, and back to where it was when the panel closes. */
function followAddress() {
  const panel = byId("panel");
  const [place, before] = [currentPlace(), panel.querySelector("#title")?.textContent];
  if (search.value !== currentView().search) search.value = currentView().search;
  drawAll();
  const after = panel.querySelector("#title")?.textContent;
  if (after === before) {
    // On a phone, a filter hides the overview that it was chosen from.
    if (place && !returnTo(place)) byId("map").focus({ preventScroll: true });
  } else if (panel.hidden) {
    if (!returnTo(opener)) byId("map").focus({ preventScroll: true });
  } else {
    if (place?.region !== panel) opener = place;
    panel.scrollTo(0, 0);
    panel.focus({ preventScroll: true });
  }
}

/** Opens what the search names, or the one slot that it leaves. With several, the keyboard goes to choose among them. */
function openSearched() {
  const exact = exactMatches(slots, search.value);
  const [first, second] = exact.length > 0 ? exact : filter(slots, currentView()).map(subjectOf);
  if (first && !second) return choose(first);
  const tiles = [...byId("map").querySelectorAll("button")];
  (tiles.find((tile) => tile.value === JSON.stringify(first)) ?? tiles[0])?.focus();
}

/** @param {string} text */
async function copy(text) {
  const toast = byId("toast");
  toast.textContent = await navigator.clipboard.writeText(text).then(
    () => "Copied",
    () => "The browser refused. Select the command and copy it.",
  );
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), TOAST_MS);
}

search.value = currentView().search;

search.addEventListener("input", () => choose({ search: search.value }, "replaceState"));
search.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  // The key would otherwise go on to press the button that gets the focus.
  event.preventDefault();
  openSearched();
});
addEventListener("hashchange", followAddress);
document.addEventListener("visibilitychange", () => keepingFocus(drawAll));
addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || byId("panel").hidden) return;
  event.preventDefault();
  choose({ lease: "" });
});
addEventListener("click", ({ target }) => {
  const button = target instanceof Element ? target.closest("button") : null;
  if (button?.name === "choose") choose(JSON.parse(button.value));
  if (button?.name === "copy") void copy(button.value);
});
moveByArrows("states");
moveByArrows("map");
drawAll();
void poll();
