// Fetches the page again, and changes only what differs, so that focus, selection and scrolling stay as they are.
"use strict";

const POLL_MS = 2000;
const pause = document.getElementById("pause");
const offline = document.getElementById("offline");
let isPaused = false;

function morph(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName !== fresh.nodeName) return shown.replaceWith(fresh);
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const name of fresh.getAttributeNames()) shown.setAttribute(name, fresh.getAttribute(name));
  const [olds, news] = [[...shown.childNodes], [...fresh.childNodes]];
  news.forEach((node, index) => (olds[index] ? morph(olds[index], node) : shown.append(node)));
  olds.slice(news.length).forEach((node) => node.remove());
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(10 * POLL_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const focused = document.activeElement;
  const target = focused.getAttribute("href");
  for (const part of ["main", "footer"]) morph(document.querySelector(part), page.querySelector(part));
  // A new row moves the others down, and the focus must go with its link.
  if (target && (!focused.isConnected || focused.getAttribute("href") !== target)) {
    [...document.links].find((link) => link.getAttribute("href") === target)?.focus({ preventScroll: true });
  }
}

async function tick() {
  try {
    if (!isPaused && !document.hidden) await refresh();
    offline.textContent = "";
  } catch {
    offline.textContent = "The explorer does not answer, so this may be out of date";
  }
  setTimeout(tick, POLL_MS);
}

pause.hidden = false;
pause.addEventListener("click", () => {
  isPaused = !isPaused;
  pause.textContent = isPaused ? "Resume updates" : "Pause updates";
});
setTimeout(tick, POLL_MS);
