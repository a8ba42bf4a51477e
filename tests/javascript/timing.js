// For `cargo xtask bench clients`: starts the workflow `wide`, does its tasks and reads it back.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { setTimeout as pause } from "node:timers/promises";
import { noopLogger, OrkesClients, TaskManager } from "@io-orkes/conductor-javascript";

const [serverUrl, inputFile] = process.argv.slice(2);
const clients = await OrkesClients.from({ serverUrl });
const runs = clients.getWorkflowClient();
const worker = { taskDefName: "work", execute: async () => ({ status: "COMPLETED" }) };
new TaskManager(clients.getClient(), [worker], { options: { pollInterval: 1, concurrency: 16 }, logger: noopLogger }).startPolling();
const input = JSON.parse(readFileSync(inputFile, "utf8"));

const begun = performance.now();
const id = await runs.startWorkflow({ name: "wide", input });
while ((await runs.getWorkflowStatus(id, false, false)).status === "RUNNING") await pause(5);
const ended = performance.now();
assert.equal((await runs.getExecution(id)).status, "COMPLETED");
console.log(JSON.stringify([ended - begun, performance.now() - ended]));
process.exit();
