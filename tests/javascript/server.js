// The real binary, for Conductor's unmodified JavaScript SDK to talk to.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as pause } from "node:timers/promises";
import { ConductorWorkflow, OrkesClients } from "@io-orkes/conductor-javascript";

/** Starts a server on a store of its own, for the length of the test `t`. Gives its API's address, and a maker of keys. */
export async function start(t, flags = ["--virtual-clock", "2027-01-04T09:00:00Z"]) {
  const folder = mkdtempSync(join(tmpdir(), "fermata-"));
  const database = process.env.FERMATA_TEST_POSTGRES;
  const store = database ? `${database}?schema=test_${randomUUID().slice(0, 8)}` : join(folder, "fermata.db");
  const command = ["serve", "--listen", "127.0.0.1:0", "--store", store, ...flags];
  const server = spawn(process.env.FERMATA_BINARY, command, { stdio: ["ignore", "ignore", "pipe"] });
  const exited = once(server, "exit");
  t.after(async () => {
    // A worker whose last update goes unanswered would keep trying for a minute.
    server.kill("SIGTERM");
    await exited;
    rmSync(folder, { recursive: true });
  });
  const createKey = (role) => execFileSync(process.env.FERMATA_BINARY, ["keys", "create", role, "--role", role, "--store", store], { stdio: "pipe" }).toString().trim();
  const serverUrl = await new Promise((resolve, reject) => {
    server.on("exit", () => reject(new Error("the server did not start")));
    createInterface(server.stderr).on("line", (line) =>
      line.includes("listening on") ? resolve(`${line.match(/http:\S+/)}/api`) : /WARN|ERROR|error/.test(line) && console.error(line),
    );
  });
  return { serverUrl, createKey };
}

export async function serve(t) {
  const { serverUrl } = await start(t);
  const clients = await OrkesClients.from({ serverUrl });
  const runs = clients.getWorkflowClient();

  return {
    clients,
    runs,
    async build(name, ...tasks) {
      const workflow = new ConductorWorkflow(runs, name).add(tasks.flat());
      await workflow.register();
      return workflow;
    },
    async advance(goal) {
      const reply = await fetch(`${serverUrl}/clock/advance`, { method: "POST", body: JSON.stringify(goal) });
      assert.equal(reply.status, 200);
      return (await reply.json()).now;
    },
    async ended(id) {
      for (const deadline = Date.now() + 60_000; ; await pause(20)) {
        const run = await runs.getExecution(id);
        if (run.status !== "RUNNING") return run;
        assert.ok(Date.now() < deadline, story(run).join(", "));
      }
    },
  };
}

export const story = (run) => run.tasks.map((task) => `${task.referenceTaskName} ${task.status}`);
