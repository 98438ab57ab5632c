// Keeps the keyboard's place: one tab stop for a group of buttons, and the same button through every redraw.

import { byId } from "./dom.js";

/**
 * A button by what it does, since a redraw may give its node to another.
 * @typedef {{node: HTMLElement, region: Element | null, selector: string}} Place
 */

/** @returns {Place | undefined} */
export function currentPlace() {
  const node = document.activeElement;
  if (!(node instanceof HTMLElement) || node === document.body) return undefined;
  const value = node.getAttribute("value");
  const selector = node.id ? `#${CSS.escape(node.id)}` : value ? `[value="${CSS.escape(value)}"]` : "*";
  return { node, region: node.closest("#map, #states, aside"), selector };
}

/**
 * Focuses the place, or its region if it has gone. Returns whether that worked.
 * @param {Place | undefined} place
 */
export function returnTo(place) {
  if (!place) return false;
  const { node, region, selector } = place;
  const isSame = node.isConnected && node.matches(selector);
  const target = isSame ? node : (selector !== "*" && region?.querySelector(selector)) || region;
  if (!(target instanceof HTMLElement)) return false;
  if (target !== document.activeElement) target.focus({ preventScroll: true });
  return target.contains(document.activeElement);
}

/**
 * Without those that a narrow screen leaves out.
 * @param {Element | null | undefined} part
 */
function buttonsIn(part) {
  const buttons = [...(part?.querySelectorAll("button") ?? [])];
  return buttons.filter((button) => !button.matches(".dispensable") || button.checkVisibility());
}

/**
 * Makes a group one tab stop, within which the arrow keys, Home and End move. Page Up and Page Down move by a part of it.
 * @param {string} id Its buttons must have `tabIndex` -1.
 */
export function moveByArrows(id) {
  const group = byId(id);
  /** @type {Place | undefined} */
  let last;
  group.addEventListener("focusin", ({ target }) => {
    // Otherwise Shift+Tab would lead to the group, and so back in.
    group.tabIndex = -1;
    if (target !== group) last = currentPlace();
    else if (group.matches(":focus-visible")) {
      const known = last && group.querySelector(last.selector);
      const buttons = buttonsIn(group);
      (buttons.find((button) => button === known) ?? buttons[0])?.focus();
    }
  });
  group.addEventListener("focusout", () => (group.tabIndex = 0));
  group.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const buttons = buttonsIn(group);
    const at = buttons.findIndex((button) => button === event.target);
    const part = [...group.children].find((child) => child.contains(buttons[at] ?? null));
    /** @type {Record<string, HTMLElement | null | undefined>} */
    const moves = {
      ArrowLeft: buttons[at - 1],
      ArrowUp: buttons[at - 1],
      ArrowRight: buttons[at + 1],
      ArrowDown: buttons[at + 1],
      PageUp: buttonsIn(part?.previousElementSibling)[0],
      PageDown: buttonsIn(part?.nextElementSibling)[0],
      Home: buttons[0],
      End: buttons.at(-1),
    };
    if (event.key in moves) event.preventDefault();
    moves[event.key]?.focus();
  });
}
