// The console's main journeys, in a real browser. Any error in its console fails the test.
// With FERMATA_SCREENSHOTS set to a folder, each page is also saved there as a picture.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";
import { start } from "./server.js";
import { fill, refund } from "./showcase.js";

const EXAMPLES = fileURLToPath(new URL("../../examples", import.meta.url));
const SHOP = ["--virtual-clock", "2027-01-04T09:00:00Z", "--time-zone", "Europe/Madrid", "--load", EXAMPLES];

const browser = await chromium.launch({
  executablePath: process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync),
  args: ["--disable-quic", "--disable-background-networking", "--disable-component-update"],
});
after(() => browser.close());

async function visit(t, flags, options = {}) {
  const [errors, strays] = [[], []];
  let context;
  // Before the server goes, which a page that is still open would complain of.
  t.after(() => context.close());
  const { serverUrl: url, createKey } = await start(t, flags);
  const baseURL = new URL(url).origin;
  t.after(() => assert.deepEqual([...errors, ...strays], []));
  context = await browser.newContext({ baseURL, timezoneId: "Asia/Tokyo", viewport: { width: 1400, height: 900 }, ...options });
  const page = await context.newPage();
  page.setDefaultTimeout(45_000);
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("request", (request) => request.url().startsWith(baseURL) || strays.push(request.url()));
  const api = async (method, path, body) => {
    const reply = await fetch(url + path, { method, body: typeof body === "object" ? JSON.stringify(body) : body });
    assert.ok(reply.ok, await reply.clone().text());
    return reply.headers.get("content-type")?.includes("json") ? reply.json() : reply.text();
  };
  const dialog = page.getByRole("dialog");
  // A page can show before its script has run.
  const ready = (locator) => locator.waitFor().then(() => page.waitForLoadState());
  const press = async (name, within = page) => {
    const control = within.getByRole("button", { name, exact: true }).or(within.getByRole("link", { name, exact: true })).first();
    await ready(control);
    await control.click();
    await page.waitForLoadState();
  };
  const sees = (text) => ready(page.getByText(text).filter({ visible: true }).first());
  return { page, api, dialog, press, sees, createKey };
}

test("an empty server leads to a first run, which wakes on the virtual clock", async (t) => {
  const { page, dialog, press, sees } = await visit(t);
  await page.goto("/");
  await press("Open the editor");
  const editor = page.getByLabel("The definition");
  const text = await editor.inputValue();
  await editor.fill(text.replace("1 minute", "30m 2h"));
  await sees("hours must come before minutes");
  await page.locator(".lines-behind .bad").waitFor();
  await editor.fill(text.replace("1 minute", "30 days").replaceAll("pause", "a_month"));
  await page.locator(".diagram").getByText("WAIT 30 days", { exact: true }).waitFor();
  await press("Simulate");
  await sees("Wed 2027-02-03 09:00:00 UTC");
  await press("Save");
  await press("Start a run");
  await dialog.getByLabel("Input").fill("name: [");
  await press("Start", dialog);
  await sees("not valid YAML");
  await dialog.getByLabel("Input").fill("name: Ada");
  await press("Start", dialog);
  await sees("in 30d");
  await press("Next wake");
  await sees("Hello, Ada");
});

test("waits are filtered by the chart, and changed singly and in bulk with the count first", async (t) => {
  const { page, api, dialog, press, sees } = await visit(t, SHOP);
  const ids = [];
  for (const date of ["2027-01-10", "2027-01-10 23:00", "2027-01-10 23:59", "2027-01-11"]) ids.push(await api("POST", "/workflow/wait_until", { date }));
  const states = () => Promise.all(ids.map(async (id) => (await api("GET", `/workflow/${id}/status`)).state));
  await page.goto("/");
  await sees("4 runs are waiting");
  await page.getByRole("link", { name: "3 wake-ups from Sun 2027-01-10" }).click();
  await sees("Waking from");
  assert.equal(await page.locator("#waits tbody tr").count(), 3);
  await page.locator("#waits").getByRole("button", { name: "Move" }).click();
  await dialog.getByLabel("Or by so much").fill("2 days");
  ids.push(await api("POST", "/workflow/wait_until", { date: "2027-01-10 12:00" }));
  await press("Move 3 waits", dialog);
  await sees("than were shown (4, not 3)");
  await api("DELETE", `/workflow/${ids.pop()}`);
  await press("Move 3 waits", dialog);
  await sees("Moved 3 waits");

  await press("Show all");
  await page.locator("#waits tbody tr").first().getByRole("link", { name: "Signal" }).click();
  await press("Signal 1 wait", dialog);
  await sees("Signalled 1 wait");
  assert.deepEqual(await states(), ["WAITING", "WAITING", "WAITING", "COMPLETED"]);
  await page.locator("[name=task]").first().check();
  await press("Cancel");
  await press("Cancel 1 wait", dialog);
  await sees("Cancelled 1 wait");
  await press("Wake now");
  await press("Wake 2 waits now", dialog);
  await sees("Woke 2 waits");
  assert.deepEqual(await states(), ["TERMINATED", "COMPLETED", "COMPLETED", "COMPLETED"]);

  const step = (type, name, more) => ({ type, name, taskReferenceName: name, ...more });
  const tasks = [step("FORK_JOIN", "both", { forkTasks: [[step("WAIT", "a")], [step("WAIT", "b")]] }), step("JOIN", "join", { joinOn: ["a", "b"] })];
  await api("POST", "/workflow", { name: "two", workflowDef: { name: "two", tasks } });
  await page.goto("/");
  await press("Cancel");
  await press("Cancel 2 waits", dialog);
  await sees("Cancelled 2 waits.");
});

test("a task in the inbox is rejected, and its run is found, understood and retried", async (t) => {
  const { page, api, dialog, press, sees } = await visit(t, SHOP);
  await api("POST", "/metadata/workflow", refund);
  await page.goto("/inbox");
  const id = await api("POST", "/workflow/refund?correlationId=order-9", { orderId: 9, amount: 20 });
  await sees("Is this refund in order?");
  await press("Reject");
  await sees("Nothing needs a person");
  await press("Runs");
  await page.getByLabel("Any state").selectOption("FAILED");
  await page.waitForURL(/state=FAILED/);
  await page.getByRole("searchbox").fill("order-9");
  await page.keyboard.press("Enter");
  await page.waitForURL(/q=order-9.*state=FAILED/);
  await press(id.slice(0, 8));
  await page.locator("#cause").getByText("Rejected by a person").waitFor();
  await press("Retry");
  await press("Pause");
  await press("Resume");
  await sees("The run goes on");
  await press("Inbox");
  await page.getByLabel("Output").fill("note: fine");
  await press("Complete");
  await sees("Completed review");

  await page.goto(`/runs/${id}`);
  await page.locator(".node.current", { hasText: "pay_out" }).waitFor();
  await press("Terminate");
  await press("Terminate", dialog);
  await sees("The run is terminated");
  await page.locator(".node", { hasText: "review" }).focus();
  await page.keyboard.press("Enter");
  await sees('"note": "fine"');
  await sees("Attempt 1");
  await press("Rerun from here");
  await press("Rerun", dialog);
  await sees("waits for a person");
});

test("schedules, calendars, handlers, variables and settings are edited", async (t) => {
  const { page, api, dialog, press, sees } = await visit(t, SHOP);
  const documents = {
    schedule: ["/schedules", "name: nightly\ncronExpression: 0 0 3 * * *\nstartWorkflowRequest: {name: approval}"],
    calendar: ["/calendars", "name: nightly\ntimeZone: UTC\nhours: {mon: 22:00-23:00}"],
    handler: ["/handlers", "name: nightly\nevent: e\nactions: [{action: start_workflow, start_workflow: {name: sla}}]"],
  };
  for (const [noun, [path, text]] of Object.entries(documents)) {
    await page.goto(path);
    await press(`New ${noun}`);
    await dialog.getByRole("textbox").fill(text);
    await press("Save", dialog);
    await sees("Saved nightly");
    await page.getByRole("row", { name: "nightly" }).getByRole("link", { name: "Edit" }).click();
    await Promise.all([page.waitForEvent("load"), press("Save", dialog)]);
  }
  await press("Edit");
  await dialog.getByRole("textbox").fill(documents.handler[1].replace("nightly", "weekly"));
  await press("Save", dialog);
  await sees("cannot be renamed");
  await page.reload();
  await press("Delete");
  await press("Delete", dialog);
  await sees("There is no handler yet");
  await press("Schedules");
  await press("Pause");
  await sees("Paused nightly");
  await press("Calendars");
  await press("Import holidays");
  const buffer = Buffer.from("BEGIN:VCALENDAR\r\nBEGIN:VEVENT\r\nDTSTART;VALUE=DATE:20270501\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n");
  await dialog.getByLabel("An iCalendar file").setInputFiles({ name: "days.ics", mimeType: "text/calendar", buffer });
  await page.waitForFunction(() => document.querySelector("[name=file]").value);
  await press("Import", dialog);
  await sees("next on 2027-05-01");

  await press("Settings");
  await press("New variable");
  await dialog.getByLabel("Name").fill("NOTE");
  await dialog.getByLabel("Value").fill("two\nlines");
  await press("Save", dialog);
  await sees("Saved NOTE");
  assert.equal(await api("GET", "/environment/NOTE"), "two\nlines");
  await page.getByLabel("Time zone").fill("america/lima");
  await page.getByLabel("must name its zone").check();
  await press("Save");
  await sees("Mon 2027-01-04 04:00:00 -05");
  assert.equal((await api("GET", "/settings")).limits.requireZone, true);
  await page.getByLabel("Times in").selectOption({ label: "Asia/Tokyo (yours)" });
  await sees("Mon 2027-01-04 18:00:00 JST");
});

test("on the real clock, a countdown runs and the page follows the run", async (t) => {
  const { page, api, sees } = await visit(t, ["--load", EXAMPLES]);
  const id = await api("POST", "/workflow/short_wait", { name: "Ada" });
  const wait = `/waits/${(await api("GET", `/workflow/${id}`)).tasks[0].taskId}`;
  await api("PUT", wait, { duration: "30m" });
  await page.goto(`/runs/${id}`);
  // With no new page from the server, only the script can change the countdown.
  let release;
  const released = new Promise((resolve) => (release = resolve));
  await page.route(`/runs/${id}`, (route) => released.then(() => route.continue()));
  const countdown = page.locator("[data-at]", { hasText: /^in \d+m/ }).first();
  const before = await countdown.textContent();
  await countdown.filter({ hasNotText: before }).waitFor();
  await api("PUT", wait, { duration: "1s" });
  release();
  await sees("Hello, Ada");
});

test("with keys, a visitor signs in, acts in their own name, and signs out", async (t) => {
  const { page, api, press, sees, createKey } = await visit(t, SHOP);
  const id = await api("POST", "/workflow/approval");
  const [operator, reader] = ["operator", "reader"].map(createKey);
  const signIn = async (secret) => {
    await page.goto(`/runs/${id}`);
    await page.getByLabel("The secret").fill(secret);
    await press("Sign in");
  };
  await signIn(operator);
  await press("Pause");
  await sees("operator: pause");
  await press("Sign out");
  await page.waitForURL("/sign-in");
  await signIn(reader);
  await sees("operator: pause");
  assert.equal(await page.getByRole("button", { name: "Resume" }).count(), 0);
});

test("what users write stays text", async (t) => {
  const { page, api, dialog } = await visit(t);
  const name = `"'></text></svg></textarea><i id=out>\`<i id=out>\``;
  const human = { name, taskReferenceName: name, description: name, type: "HUMAN", inputParameters: { [name]: name } };
  const choice = { name: "s", taskReferenceName: "s", type: "SWITCH", evaluatorType: "value-param", expression: "x", inputParameters: { x: name } };
  await api("POST", "/metadata/workflow", { name, description: name, tasks: [{ ...choice, decisionCases: { [name]: [human] } }] });
  await api("PUT", `/environment/${encodeURIComponent(name)}`, name);
  const id = await api("POST", "/workflow", { name, correlationId: name, input: { name } });
  const query = new URLSearchParams({ name, q: name, workflow: name });
  for (const path of ["/", "/runs", `/runs/${id}`, `/runs/${id}/steps/2`, "/workflows", "/workflow", "/editor", "/inbox", "/settings", "/edit/variable"]) {
    const reply = await page.goto(`${path}?${query}`);
    assert.match(reply.headers()["content-security-policy"], /^default-src 'none'; script-src 'self'; style-src 'self';/);
    assert.deepEqual([await page.locator("#out").count(), await dialog.count()], [0, 0], path);
    assert.ok((await page.locator("main").textContent()).includes("<i id=out>"), path);
  }
});

for (const [look, options] of Object.entries({ light: {}, dark: { colorScheme: "dark" }, phone: { viewport: { width: 390, height: 800 } } })) {
  test(`every page fits its window: ${look}`, async (t) => {
    const { page, api, press, sees } = await visit(t, SHOP, options);
    const check = async (name) => {
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth - window.innerWidth), 0, name);
      const folder = process.env.FERMATA_SCREENSHOTS;
      if (folder) await page.screenshot({ path: join(folder, `${name}-${look}.png`), fullPage: name === "editor" });
    };
    await page.goto("/");
    await check("welcome");
    const { failed, refunded, drip, byLink } = await fill(api);
    await sees("runs are waiting");
    const link = (await api("GET", `/workflow/${byLink}`)).tasks.find((task) => task.inputData.approve).inputData.approve;
    const pages = { waiting: "/", workflow: "/workflow?name=approval_by_link", refunded: `/runs/${refunded}`, drip: `/runs/${drip}`, failed: `/runs/${failed}` };
    for (const [name, path] of [...["runs", "workflows", "inbox", "schedules", "calendars", "handlers", "settings"].map((it) => [it, `/${it}`]), ...Object.entries(pages)]) {
      await page.goto(path);
      await check(name);
    }
    await press("pay_out");
    await sees("POST /transfers");
    await check("step");
    await page.goto("/editor?name=quote_follow_up");
    await page.getByLabel("Mocks, signals").fill("mocks: {quote: {output: {status: pending}}}");
    await press("Simulate");
    await sees("took the branch");
    await check("editor");
    await page.goto(link);
    await check("link");
    await press("Confirm");
    await sees("Thank you");
  });
}
