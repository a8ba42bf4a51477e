// Keeps pages current, shows some as dialogs, and sends forms without losing what was typed.

const REFRESH_EVERY_MS = 2000;
/** @type {[string, number][]} */
const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("dialog"));
/** The server's time as of the latest page from it. The viewer's own clock may be wrong. */
let clock = readClock(document);
/** What the server last gave for each live region, by its id. */
const given = new Map([...document.querySelectorAll("[data-live]")].map((region) => [region.id, region.innerHTML]));

/** @param {Document} page */
function readClock(page) {
  return { now: Number(page.body.dataset.now), readAt: performance.now(), isVirtual: "virtual" in page.body.dataset };
}

/** @param {string} url */
async function load(url) {
  return new DOMParser().parseFromString(await (await fetch(url)).text(), "text/html");
}

/** @param {number} ms from now */
function distance(ms) {
  const seconds = Math.floor(Math.abs(ms) / 1000);
  const largest = UNITS.findIndex(([, length]) => seconds >= length);
  if (largest < 0) return "now";
  const parts = UNITS.map(([name, length], index) => `${Math.floor((index > largest ? seconds % UNITS[index - 1][1] : seconds) / length)}${name}`);
  const words = parts.slice(largest, largest + 2).filter((part) => !part.startsWith("0")).join(" ");
  return ms > 0 ? `in ${words}` : `${words} ago`;
}

function count() {
  const now = clock.now + (clock.isVirtual ? 0 : performance.now() - clock.readAt);
  for (const element of document.querySelectorAll("[data-at]")) {
    const words = distance(Number(element.getAttribute("data-at")) - now);
    if (element.textContent !== words) element.textContent = words;
  }
}

/** Whether replacing a region would take something from under its viewer. @param {Element} region */
function isInUse(region) {
  const selection = getSelection();
  const isTyped = [...region.querySelectorAll("textarea")].some((area) => area.value !== area.defaultValue);
  const isSelected = selection && !selection.isCollapsed && region.contains(selection.anchorNode);
  return isTyped || isSelected || region.querySelector("input:checked, textarea:focus, [role=alert]:not([hidden])");
}

/** Keeps the focus, and how far things are scrolled. @param {Element} region @param {Element} fresh */
function replace(region, fresh) {
  const stops = () => [...region.querySelectorAll("a[href], button, input, [tabindex]")];
  const places = stops().map((stop) => ({ isFocused: stop === document.activeElement, left: stop.scrollLeft, top: stop.scrollTop }));
  region.replaceChildren(...fresh.childNodes);
  region.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
  stops().slice(0, places.length).forEach((stop, index) => {
    stop.scrollTo(places[index]);
    if (places[index].isFocused) /** @type {HTMLElement} */ (stop).focus({ preventScroll: true });
  });
}

async function refresh() {
  const regions = document.querySelectorAll("[data-live]");
  if (regions.length > 0 && !document.hidden && !dialog.open) {
    // A server that is restarting is simply asked again next time.
    const page = await load(location.href).catch(() => null);
    if (page?.body.dataset.now) {
      clock = readClock(page);
      for (const region of regions) {
        const fresh = page.getElementById(region.id);
        if (!fresh && region.id === "welcome") location.reload();
        if (!fresh || fresh.innerHTML === given.get(region.id) || isInUse(region)) continue;
        given.set(region.id, fresh.innerHTML);
        replace(region, fresh);
      }
    }
  }
  setTimeout(refresh, REFRESH_EVERY_MS);
}

/** @param {string} url */
async function open(url) {
  const panel = (await load(url)).querySelector("main > .panel");
  if (!panel) return location.assign(url);
  dialog.replaceChildren(panel);
  dialog.ariaLabel = panel.querySelector("h1")?.textContent ?? null;
  dialog.close();
  dialog.showModal();
}

/** @param {HTMLFormElement} form @param {HTMLElement | null} [submitter] */
function fieldsOf(form, submitter) {
  return new URLSearchParams([...new FormData(form, submitter)].map(([name, value]) => [name, String(value)]));
}

/** @param {HTMLFormElement} form @param {string} action @param {URLSearchParams} body */
async function send(form, action, body) {
  form.ariaBusy = "true";
  const reply = await fetch(action, { method: "POST", body, headers: { accept: "application/json" } })
    .then((response) => response.json())
    .catch(() => ({ refused: "The server did not answer, so this may have been done in whole, in part or not at all. Reload the page before you try again." }));
  const refusal = reply.refused ?? reply.message;
  if (!refusal) return reply.to ? location.assign(reply.to) : location.reload();
  form.ariaBusy = null;
  const notice = /** @type {HTMLElement} */ (form.querySelector(":scope > [role=alert]"));
  notice.textContent = refusal;
  notice.hidden = false;
}

document.addEventListener("click", (event) => {
  const target = /** @type {Element} */ (event.target);
  const link = target.closest("a[data-dialog]")?.getAttribute("href");
  if (link && !event.metaKey && !event.ctrlKey && !event.shiftKey) {
    event.preventDefault();
    open(link);
  } else if (target.closest("[data-close]")) {
    dialog.close();
  }
});

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  // A field may be named `action`, which hides the property.
  const [action, fields] = [form.getAttribute("action") ?? "", fieldsOf(form, event.submitter)];
  if (form.method === "post") {
    event.preventDefault();
    if (!form.ariaBusy) send(form, action, fields);
  } else if (form.hasAttribute("data-dialog")) {
    event.preventDefault();
    open(`${action}?${fields}`);
  }
});

document.addEventListener("change", async (event) => {
  const field = /** @type {HTMLInputElement} */ (event.target);
  if (field.dataset.cookie) {
    document.cookie = `${field.dataset.cookie}=${encodeURIComponent(field.value)}; path=/; max-age=31536000; samesite=lax`;
    location.reload();
  } else if ("submit" in field.dataset) {
    field.form?.requestSubmit();
  } else if ("all" in field.dataset) {
    field.form?.querySelectorAll("input").forEach((box) => (box.checked = field.checked));
  } else if (field.dataset.fills && field.form && field.files?.[0]) {
    field.form[field.dataset.fills].value = await field.files[0].text();
  }
});

const zones = /** @type {HTMLSelectElement} */ (document.querySelector("[data-cookie=fermata-zone]"));
const ownZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
for (const zone of new Set([ownZone, zones.dataset.chosen])) {
  if (zone && zone !== "UTC") zones.add(new Option(zone === ownZone ? `${zone} (yours)` : zone, zone, false, zone === zones.dataset.chosen));
}
// On a phone the sections are a row that scrolls.
const section = document.querySelector(".side [aria-current]");
section?.parentElement?.scrollTo({ left: section.getBoundingClientRect().left - 120 });
setInterval(count, 250);
setTimeout(refresh, REFRESH_EVERY_MS);
