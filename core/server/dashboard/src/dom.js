// Builds and updates the page. Strings only ever become text nodes or attribute values.
/** @import { Child, Query } from "./types.js" */

const SVG_TAGS = new Set(["svg", "path"]);

/**
 * @param {string} selector A tag and its classes, as in `div.card.tile`.
 * @param {Query} attributes
 * @param {Child[]} children
 */
export function element(selector, attributes = {}, ...children) {
  const [tag = "div", ...classes] = selector.split(".");
  const made = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length > 0) made.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "string") setAttribute(made, name, value);
  }
  append(made, children);
  return made;
}

/**
 * Changes only what differs, so that a refresh keeps focus, selection and scrolling.
 * @param {Element} parent
 * @param {Child} content
 */
export function render(parent, content) {
  patchChildren(parent, element("div", {}, content));
}

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 */
export function find(selector, type) {
  const found = document.querySelector(selector);
  if (found instanceof type) return found;
  throw new Error(`the page has no ${selector}`);
}

/**
 * @param {Element} parent
 * @param {Child} child
 */
function append(parent, child) {
  if (Array.isArray(child)) for (const each of child) append(parent, each);
  else if (child) parent.append(child);
}

/**
 * @param {Element} target
 * @param {string} name
 * @param {string} value
 */
function setAttribute(target, name, value) {
  // The content security policy forbids the attribute, and allows the property.
  if (name === "style" && target instanceof HTMLElement) target.style.cssText = value;
  else target.setAttribute(name, value);
}

/**
 * @param {Element} shown
 * @param {Element} wanted
 */
function patchChildren(shown, wanted) {
  const [before, after] = [[...shown.childNodes], [...wanted.childNodes]];
  for (const extra of before.slice(after.length)) extra.remove();
  after.forEach((next, index) => {
    const current = before[index];
    if (!current) shown.append(next);
    else if (current.isEqualNode(next)) return;
    else if (current instanceof Element && next instanceof Element && current.tagName === next.tagName)
      patch(current, next);
    else current.replaceWith(next);
  });
}

/**
 * @param {Element} shown
 * @param {Element} wanted
 */
function patch(shown, wanted) {
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) setAttribute(shown, name, value);
  }
  patchChildren(shown, wanted);
}
