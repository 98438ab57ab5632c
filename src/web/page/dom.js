// Builds the page from nodes and plain strings. Nothing is ever parsed as HTML.

/** @typedef {Node | string | false | null} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...Child} children
 */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== false && child !== null));
  return node;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Changes only what differs, so that an update leaves the focus and any selected text alone. It copies attributes, so
 * a node says what it does with those and not with a listener.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, children) {
  const shown = [...parent.childNodes];
  const wanted = children.filter((child) => child !== false && child !== null);
  wanted.forEach((child, index) => {
    const old = shown[index];
    const node = typeof child === "string" ? new Text(child) : child;
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old instanceof Element && node instanceof Element && old.tagName === node.tagName) imitate(old, node);
    else old.replaceWith(node);
  });
  for (const extra of shown.slice(wanted.length)) extra.remove();
}

/**
 * @param {Element} old
 * @param {Element} model
 */
function imitate(old, model) {
  for (const name of old.getAttributeNames()) if (!model.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of model.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  update(old, [...model.childNodes]);
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * Joins what is known, each thing once.
 * @param {...(string | false | null | undefined)} parts
 */
export function facts(...parts) {
  return [...new Set(parts)].filter(Boolean).join(" · ");
}
