// Reads the core. Addresses are relative, so the dashboard works under a proxy's prefix.
/** @import { Query, Routes } from "./types.js" */
import { encode } from "./address.js";

const TOKEN = "berth-token";
const PATIENCE_MILLISECONDS = 30_000;

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} token */
export function useToken(token) {
  sessionStorage.setItem(TOKEN, token.trim());
}

/**
 * @template {keyof Routes} R
 * @param {R} route
 * @param {Query} query
 * @param {AbortSignal} cancelled
 * @returns {Promise<Routes[R]>}
 */
export async function get(route, query, cancelled) {
  const token = sessionStorage.getItem(TOKEN);
  const response = await fetch(`api/v1/${route}${encode(query)}`, {
    headers: token && /^[ -~]+$/.test(token) ? { authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.any([cancelled, AbortSignal.timeout(PATIENCE_MILLISECONDS)]),
  });
  if (response.ok) return response.json();
  /** @type {{ message?: string }} */
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.message ?? `${response.status} ${response.statusText}`);
}
