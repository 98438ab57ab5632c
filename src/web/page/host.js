// One host in full.

import { count, element, facts } from "./dom.js";
import { tally } from "./fleet.js";
import { command, definitions, power, prose, quiet, row, time } from "./text.js";
import { chooser } from "./view.js";

/**
 * The reply of `api/host`.
 * @typedef {object} HostReport
 * @property {string} id
 * @property {string | null} type
 * @property {Record<string, string>} labels
 * @property {string} state
 * @property {string} why
 * @property {boolean | null} poweredOn
 * @property {string | null} health
 * @property {string[]} faults
 * @property {Hardware | null} hardware
 * @property {string | null} changed
 * @property {string} quotedId
 * @property {boolean} cordoned By an operator.
 * @property {boolean} needsWipe
 */

/**
 * Any of these is null if it is not known.
 * @typedef {Record<"manufacturer" | "model" | "serial" | "cpuModel" | "gpuModel" | "bios" | "bmcFirmware", string | null>
 *   & Record<"sockets" | "cores" | "threads" | "memoryGiB" | "gpus", number | null>
 *   & {disks: {bytes: number | null}[] | null, macs: string[] | null}} Hardware
 */

/**
 * The reply of `api/history`, oldest first.
 * @typedef {{history: {at: string, action: string, cause: string, lease?: string, job?: number, result?: string}[]}} History
 */

/**
 * @param {HostReport} report
 * @param {import("./fleet.js").Slot[]} slots The host's, and those of the leases that wait for it.
 * @param {import("./api.js").Resource<History>} history
 */
export function hostDetails(report, slots, history) {
  /** @param {boolean} holding */
  const leases = (holding) => {
    const keys = slots.filter((slot) => slot.lease && Boolean(slot.hostState) === holding).map((slot) => slot.lease);
    const links = keys.map((lease) => chooser({ lease }, { className: "link" }, lease));
    return links.length > 0 && element("span", {}, ...links);
  };
  const labels = Object.entries(report.labels).map(([key, value]) => `${key}=${value}`);
  return [
    quiet(facts(report.type, power(report.poweredOn))),
    element(
      "div",
      { className: `verdict ${report.state}` },
      element("strong", {}, report.state),
      element("p", {}, ...prose(report.why || "The allocator can give it out.")),
    ),
    definitions([
      ["Lease", leases(true)],
      ["Wanted by", leases(false)],
      ["Labels", labels.join(" ")],
    ]),
    command(`hostleased hosts ${report.quotedId}`),
    element("div", { id: "remedies" }, ...remedies(report)),
    element("h3", {}, "Health"),
    element("p", { className: report.health === "Critical" ? "doubt" : "" }, report.health ?? "Not known"),
    element("ul", { id: "faults" }, ...report.faults.map((fault) => element("li", {}, fault))),
    element("h3", {}, "Hardware"),
    report.hardware ? hardware(report.hardware, report.changed) : quiet("It has not been read."),
    element("h3", {}, "Recent history"),
    entries(history),
    command(`hostleased history --host ${report.quotedId}`),
  ];
}

/**
 * In the order in which they must be run: `wipe` refuses a host in maintenance.
 * @param {HostReport} report
 */
function remedies({ cordoned, needsWipe, quotedId }) {
  const steps = [
    ...(cordoned ? [quiet("When it is fit for use again:"), command(`hostleased uncordon ${quotedId}`)] : []),
    ...(needsWipe ? [quiet("This erases its disks:"), command(`hostleased wipe ${quotedId}`)] : []),
  ];
  return steps.length === 0 ? [] : [element("h3", {}, "Return it to service"), ...steps];
}

/**
 * @param {Hardware} parts
 * @param {string | null} changed
 */
function hardware(parts, changed) {
  /** @type {(number: number | null, noun: string) => string | false} */
  const some = (number, noun) => typeof number === "number" && count(number, noun);
  const disks = [...tally((parts.disks ?? []).map(({ bytes }) => size(bytes)))];
  const processors = [some(parts.sockets, "socket"), some(parts.cores, "core"), some(parts.threads, "thread")];
  return definitions([
    ["Model", facts(parts.manufacturer, parts.model)],
    ["Serial", parts.serial],
    ["CPU", facts(parts.cpuModel, ...processors)],
    ["Memory", parts.memoryGiB !== null && `${parts.memoryGiB.toLocaleString("en")} GiB`],
    ["GPU", parts.gpus === 0 ? "None" : facts(parts.gpuModel, some(parts.gpus, "GPU"))],
    ["Disks", facts(...disks.map(([kind, total]) => `${total} × ${kind}`))],
    ["MACs", (parts.macs ?? []).join(" ")],
    ["BIOS", parts.bios],
    ["BMC", parts.bmcFirmware],
    ["Changed", time(changed)],
  ]);
}

/** @param {number | null} bytes */
function size(bytes) {
  if (bytes === null) return "unknown size";
  return bytes < 1e12 ? `${Math.round(bytes / 1e9)} GB` : `${Number((bytes / 1e12).toFixed(2))} TB`;
}

/** @param {import("./api.js").Resource<History>} resource */
function entries({ value, failed }) {
  if (failed || value === null) return element("p", { className: "doubt" }, "It cannot be read from the store now.");
  if (!value) return quiet("Reading…");
  const rows = value.history.map(({ at, action, cause, lease, job, result }) =>
    row(job ? `${action} ${job}` : action, result ?? "", at, facts(lease, `cause: ${cause}`)),
  );
  if (rows.length === 0) return quiet("Nothing lately. This command looks further back:");
  return element("ol", { id: "history" }, ...rows.reverse());
}
