// Keeps a page current: fetches it again, and changes only what differs, so that focus, scroll,
// selection and typed text stay. A part with `data-source` comes from an address of its own.

const SECONDS_BETWEEN = 2;
const PATIENCE_SECONDS = 15;
const REST_FACTOR = 10; // a slow page is asked for less often, so that it costs the dispatcher little

const status = document.getElementById("status");
const lost = document.getElementById("lost");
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
  if (keptApart || old.tagName === "FORM") return;
  copyAttributes(old, fresh);
  patchChildren(old, fresh);
}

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

// A log that is scrolled to its end stays there.
function update(old, fresh) {
  const before = old.querySelector(".log");
  const following = !before || before.scrollHeight - before.scrollTop - before.clientHeight < 8;
  patchChildren(old, fresh);
  const log = old.querySelector(".log");
  if (log && following) log.scrollTop = log.scrollHeight;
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

async function refreshPage() {
  try {
    const page = await fetchPage(location.href);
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
status.hidden = false;
showStatus();
for (const log of document.querySelectorAll(".log")) log.scrollTop = log.scrollHeight;
keep(refreshPage, SECONDS_BETWEEN * 1000);
keep(refreshPart, 0);
