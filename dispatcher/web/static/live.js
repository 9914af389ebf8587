// Keeps a page current: fetches it again, and changes only what differs, so that focus, scroll,
// selection and typed text stay. A part with `data-source` comes from an address of its own.

const SECONDS_BETWEEN = 2;
const PATIENCE_SECONDS = 15;
const REST_FACTOR = 10; // a slow page is asked for less often, so that it costs the dispatcher little

const status = document.getElementById("status");
const lost = document.getElementById("lost");
const heldBack = new WeakMap(); // for a log's pane, the newer one that is not yet shown
let lastHeard = new Date();
let paused = false;

function copyAttributes(old, fresh) {
  const theReaders = (name) => name === "open";
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && !theReaders(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !theReaders(name)) old.setAttribute(name, value);
  }
}

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data === fresh.data) return;
    if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
    else old.data = fresh.data;
    return;
  }
  const keptApart = old.dataset.source && old.dataset.source === fresh.dataset.source;
  const typedIn = old.tagName === "FORM" && !old.elements["form-token"];
  if (keptApart || typedIn) return;
  if (old.matches(".pane")) return patchPane(old, fresh);
  copyAttributes(old, fresh);
  patchChildren(old, fresh);
}

// A log's oldest lines go as new ones come. So one that is being read is left alone, until its reader is back at
// its end.
function patchPane(pane, fresh) {
  const log = pane.querySelector(".log");
  const selection = getSelection();
  if (isAtEnd(log) && (selection.isCollapsed || !selection.containsNode(log, true))) return showNewest(pane, fresh);
  if (log.textContent === fresh.querySelector(".log").textContent) return;
  heldBack.set(pane, fresh);
  pane.classList.add("behind");
}

function showNewest(pane, fresh) {
  heldBack.delete(pane);
  copyAttributes(pane, fresh);
  patchChildren(pane, fresh);
  scrollToEnd(pane.querySelector(".log"));
}

const isAtEnd = (log) => log.scrollHeight - log.scrollTop - log.clientHeight < 8;
const scrollToEnd = (log) => (log.scrollTop = log.scrollHeight);

// Children are matched by id, or by order if they have none. Moving an element would take its focus away.
function patchChildren(old, fresh) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !wanted.has(child.id)) child.remove();
  const byId = new Map([...old.children].filter((child) => child.id).map((child) => [child.id, child]));
  let next = old.firstChild;
  const dropNext = () => ([next] = [next.nextSibling, next.remove()]);
  for (const child of [...fresh.childNodes]) {
    const namesake = byId.get(child.id);
    while (namesake && next && !next.id) dropNext();
    const partner = child.id ? namesake : next && !next.id && next;
    if (partner?.nodeName !== child.nodeName) {
      old.insertBefore(child, next);
      continue;
    }
    if (partner === next) next = next.nextSibling;
    else old.insertBefore(partner, next);
    patch(partner, child);
  }
  while (next) dropNext();
}

function update(old, fresh) {
  const known = new Set(old.querySelectorAll(".log"));
  patchChildren(old, fresh);
  for (const log of old.querySelectorAll(".log")) if (!known.has(log)) scrollToEnd(log);
}

async function fetchPage(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_SECONDS * 1000) });
  if (response.status === 401) location.reload();
  if (response.status >= 500) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

function showContact(heard) {
  if (heard) lastHeard = new Date();
  document.body.classList.toggle("stale", !heard);
  const text = heard ? "" : `Lost the dispatcher. This is how things stood at ${lastHeard.toLocaleString()}. Trying again…`;
  if (lost.textContent !== text) lost.textContent = text;
  showStatus();
}

function showStatus() {
  status.textContent = paused ? "Paused" : lost.textContent ? "Offline" : "Live";
  status.dataset.state = status.textContent;
  status.title = paused ? "Resume updates" : "Pause updates";
}

const viewerOf = (page) => page.querySelector(".who")?.textContent;

async function refreshPage() {
  try {
    const page = await fetchPage(location.href);
    // The header is not patched, and it names whoever is signed in.
    if (viewerOf(page) && viewerOf(page) !== viewerOf(document)) location.reload();
    update(document.querySelector("main"), page.querySelector("main"));
    document.title = page.title;
    showContact(true);
  } catch {
    showContact(false);
  }
}

async function refreshPart() {
  const part = document.querySelector("[data-source]");
  const page = part && (await fetchPage(part.dataset.source).catch(() => null));
  const fresh = page?.querySelector("[data-part]"); // missing from a proxy's error page or a truncated one
  if (fresh) update(part, fresh);
}

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function keep(refresh, delay) {
  for (;;) {
    await sleep(delay);
    const began = performance.now();
    if (!paused && !document.hidden) await refresh();
    delay = Math.min(Math.max(SECONDS_BETWEEN * 1000, (performance.now() - began) * REST_FACTOR), 10_000);
  }
}

status.addEventListener("click", () => {
  paused = !paused;
  showStatus();
});
document.addEventListener("click", ({ target }) => {
  const pane = target.closest(".newer")?.closest(".pane");
  if (pane) showNewest(pane, heldBack.get(pane));
  // A link beside a form takes along what has been typed there.
  const link = target.closest("[data-keeps] a");
  if (!link) return;
  const address = new URL(link.href);
  for (const field of document.getElementById(link.closest("[data-keeps]").dataset.keeps).elements) {
    if (!field.name || field.type === "hidden") continue;
    if (field.value) address.searchParams.set(field.name, field.value);
    else address.searchParams.delete(field.name);
  }
  link.href = address;
});
status.hidden = false;
showStatus();
document.querySelectorAll(".log").forEach(scrollToEnd);
const { address } = document.querySelector("main").dataset;
if (address) history.replaceState(null, "", address);
keep(refreshPage, SECONDS_BETWEEN * 1000);
keep(refreshPart, 0);
