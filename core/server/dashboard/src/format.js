// Numbers, amounts and times, as people read them.
/** @import { Schema } from "./types.js" */

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const BRIEF = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const EXACT = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });
const BYTE_UNITS = ["", " Ki", " Mi", " Gi", " Ti", " Pi", " Ei"];

/** @param {number} value */
export function count(value) {
  return (value < 10 ? BRIEF : WHOLE).format(value);
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function plural(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {string} resource */
export function resourceName(resource) {
  return resource === "vcore" ? "cpu" : resource;
}

/**
 * @param {string} resource
 * @param {number} value
 */
export function amount(resource, value) {
  if (resource === "vcore") return (value < 1000 ? EXACT : BRIEF).format(value / 1000);
  if (!/^(memory|storage|ephemeral-storage|hugepages-.*)$/.test(resource)) return count(value);
  const power = Math.max(0, Math.min(6, Math.floor(Math.log2(value) / 10)));
  return BRIEF.format(value / 1024 ** power) + BYTE_UNITS[power];
}

/**
 * The resources worth a column: cpu and memory, then devices, then the rest.
 * @param {Schema["Amounts"]} amounts
 */
export function resourcesOf(amounts) {
  const order = ["vcore", "memory"];
  const rank = (/** @type {string} */ name) =>
    order.includes(name) ? order.indexOf(name) : name.includes("/") ? 2 : 3;
  return Object.keys(amounts).sort((a, b) => rank(a) - rank(b) || a.localeCompare(b));
}

/**
 * Leaves out `pods`, which every pod asks one of.
 * @param {Schema["Amounts"]} values
 */
export function amounts(values) {
  const names = resourcesOf(values).filter((name) => name !== "pods");
  return names
    .map((name) => `${amount(name, values[name] ?? 0)} ${resourceName(name)}`.replaceAll(" ", "\u00a0"))
    .join(", ");
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  if (seconds < 120) return `${seconds}s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}m`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)}h` : `${Math.floor(seconds / 86_400)}d`;
}

/** @param {{ namespace: string, name: string }} object */
export function fullName({ namespace, name }) {
  return namespace ? `${namespace}/${name}` : name;
}
