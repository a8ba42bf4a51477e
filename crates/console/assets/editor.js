// Has the server check a definition as it is typed, and marks the faults in the text.

const CHECK_AFTER_MS = 250;

const form = /** @type {HTMLFormElement} */ (document.querySelector("#editor form"));
const area = /** @type {HTMLTextAreaElement} */ (form.querySelector(".editor textarea"));
const [behind, faults, drawing, outcome] = [".lines-behind", "#faults", "#drawing", "#outcome"].map(
  (selector) => /** @type {HTMLElement} */ (form.querySelector(selector)),
);
let [timer, latest, latestSimulation] = [0, 0, 0];

/** Shows the diagram that comes back, unless a later question has overtaken it, and gives the rest. @param {string} path */
async function ask(path) {
  const turn = ++latest;
  const body = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  const reply = new DOMParser().parseFromString(await (await fetch(path, { method: "POST", body })).text(), "text/html");
  const fresh = reply.getElementById("drawing");
  fresh?.remove();
  if (fresh && turn === latest) drawing.replaceChildren(...fresh.childNodes);
  return reply.body;
}

function number() {
  const lines = area.value.split("\n").length;
  while (behind.childElementCount < lines) behind.append(document.createElement("div"));
  while (behind.childElementCount > lines) behind.lastElementChild?.remove();
  behind.scrollTop = area.scrollTop;
}

async function check() {
  const text = area.value;
  const body = await ask("/editor/check");
  if (text !== area.value) return;
  faults.replaceChildren(...(body.querySelector("#faults") ?? body).childNodes);
  behind.querySelectorAll("[class]").forEach((line) => line.removeAttribute("class"));
  for (const fault of faults.querySelectorAll("button")) {
    behind.children[Number(fault.dataset.line) - 1]?.setAttribute("class", fault.parentElement?.className ?? "");
  }
}

area.addEventListener("input", () => {
  number();
  clearTimeout(timer);
  timer = setTimeout(check, CHECK_AFTER_MS);
});

area.addEventListener("scroll", () => (behind.scrollTop = area.scrollTop));

faults.addEventListener("click", (event) => {
  const place = /** @type {Element} */ (event.target).closest("button")?.dataset;
  if (!place) return;
  const before = area.value.split("\n").slice(0, Number(place.line) - 1);
  const offset = before.reduce((sum, line) => sum + line.length + 1, 0) + Number(place.column) - 1;
  area.focus();
  area.setSelectionRange(offset, offset);
  area.scrollTop = (before.length - 5) * parseFloat(getComputedStyle(area).lineHeight);
});

form.querySelector("#simulate")?.addEventListener("click", simulate);
form.querySelector("[name=start]")?.addEventListener("keydown", (event) => {
  // Enter would save.
  if (/** @type {KeyboardEvent} */ (event).key !== "Enter") return;
  event.preventDefault();
  simulate();
});

async function simulate() {
  const turn = ++latestSimulation;
  const body = await ask("/editor/simulate");
  if (turn !== latestSimulation) return;
  outcome.replaceChildren(...body.childNodes);
  outcome.scrollIntoView({ block: "nearest" });
}

number();
check();
