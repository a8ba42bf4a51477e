// Workflows made with the SDK's builders, worked by its workers and driven with its clients.

import assert from "node:assert/strict";
import { test } from "node:test";
import * as sdk from "@io-orkes/conductor-javascript";
import { serve, start, story } from "./server.js";

const signalWait = (reference) => ({ name: reference, taskReferenceName: reference, type: "WAIT" });

test("workers do the steps of a loop and a fork, and a failed step is retried", async (t) => {
  const { clients, build, ended } = await serve(t);
  const definition = sdk.taskDefinition({ name: "double", retryCount: 1, retryDelaySeconds: 0 });
  await clients.getMetadataClient().registerTask(definition);
  const double = (reference) => sdk.simpleTask(reference, "double", { n: "${workflow.input.n}" });
  const workflow = await build("work", sdk.newLoopTask("loop", 2, [double("looped")]));
  await workflow.fork([[double("left")], [double("right")]]).outputParameter("n", "${right.output.n}").register();

  const execute = async (task) => {
    if (task.referenceTaskName === "left" && !task.retryCount) throw new Error("not this time");
    return { status: "COMPLETED", outputData: { n: task.inputData.n * 2 } };
  };
  const options = { options: { pollInterval: 10, concurrency: 2 }, logger: sdk.noopLogger };
  const workers = new sdk.TaskManager(clients.getClient(), [{ taskDefName: "double", execute }], options);
  workers.startPolling();
  const run = await ended(await workflow.startWorkflow({ n: 21 })).finally(workers.stopPolling);

  assert.deepEqual([run.status, run.output], ["COMPLETED", { n: 42 }]);
  const worked = story(run).filter((step) => /^(looped|left)/.test(step));
  assert.deepEqual(worked, ["looped__1 COMPLETED", "looped__2 COMPLETED", "left FAILED", "left COMPLETED"]);
});

test("the builders' system tasks run, and waits end on time", async (t) => {
  const { build, advance, ended } = await serve(t);
  await build("child", sdk.waitTaskDuration("pause", "2 days"));
  const workflow = await build(
    "system",
    sdk.inlineTask("answer", "(function () { return 'yes'; })();"),
    sdk.switchTask("choose", "${answer.output.result}", { yes: [sdk.setVariableTask("set", { chosen: true })] }),
    sdk.jsonJqTask("sum", "[1, 2, 3] | add"),
    sdk.conductorEventTask("tell", "told"),
    sdk.startWorkflowTask("start", "child"),
    sdk.subWorkflowTask("child", "child", 1),
    sdk.waitTaskUntil("date", "2027-01-10 08:00 PST"),
    sdk.terminateTask("stop", "COMPLETED", "done"),
  );
  const id = await workflow.startWorkflow();
  const end = await advance({ to: "2027-01-10T16:00Z" });
  const run = await ended(id);
  assert.deepEqual([run.status, run.endTime, run.variables], ["COMPLETED", end, { chosen: true }]);
  assert.equal(run.tasks.find((task) => task.referenceTaskName === "sum").outputData.result, 6);
});

test("each return strategy describes where a signal has led", async (t) => {
  const { runs, build } = await serve(t);
  await build("inner", ["a", "b", "c", "d"].map(signalWait));
  await build("outer", sdk.subWorkflowTask("inner", "inner", 1));
  const { TARGET_WORKFLOW, BLOCKING_WORKFLOW, BLOCKING_TASK } = sdk.ReturnStrategy;
  const durable = sdk.Consistency.DURABLE;
  const start = await runs.executeWorkflow({ name: "outer" }, "outer", 1, "r", "", 5, durable, TARGET_WORKFLOW);
  const signal = (strategy) => runs.signal(start.workflowId, "COMPLETED", { n: 1 }, strategy);

  const inner = await signal(BLOCKING_WORKFLOW);
  assert.equal(inner.workflowId, start.tasks[0].subWorkflowId);
  assert.equal((await signal(BLOCKING_TASK)).referenceTaskName, "c");
  await runs.signalAsync(start.workflowId, "COMPLETED", {});
  const outer = await signal(TARGET_WORKFLOW);
  assert.deepEqual([outer.workflowId, outer.status], [start.workflowId, "COMPLETED"]);
  // The SDK wraps what it sends.
  assert.deepEqual(outer.output.taskOutput, { n: 1 });
});

test("a run is paused, retried, sent back, restarted and deleted", async (t) => {
  const { runs, build } = await serve(t);
  const id = await (await build("steered", ["a", "b", "c"].map(signalWait))).startWorkflow();
  const now = async () => story(await runs.getExecution(id));
  await runs.pause(id);
  assert.equal((await runs.getWorkflowStatus(id, true, true)).status, "PAUSED");
  await runs.resume(id);
  await runs.updateTaskByRefName("a", id, "FAILED", {});
  await runs.retry(id, false);
  await runs.skipTasksFromWorkflow(id, "b", {});
  await runs.updateTaskSync("a", id, "COMPLETED", {});
  assert.deepEqual((await now()).sort(), ["a COMPLETED", "a FAILED", "b SKIPPED", "c IN_PROGRESS"]);

  await runs.updateTaskSync("c", id, "COMPLETED", {});
  await runs.goBackToTask(id, (task) => task.referenceTaskName === "c");
  assert.equal((await now()).at(-1), "c IN_PROGRESS");
  assert.deepEqual((await runs.updateVariables(id, { a: 1 })).variables, { a: 1 });
  await runs.terminate(id, "enough");
  await runs.restart(id, false);
  assert.deepEqual(await now(), ["a IN_PROGRESS"]);
  await runs.terminate(id, "enough");
  await runs.deleteWorkflow(id);
  await assert.rejects(now, new RegExp(id));
});

test("runs and tasks are found as soon as they exist", async (t) => {
  const { clients, runs, build } = await serve(t);
  const workflow = await build("found", sdk.simpleTask("work", "work", {}));
  const start = () => workflow.startWorkflow({}, "order-1", 0, "key", "RETURN_EXISTING");
  const [id, again, other] = [await start(), await start(), await workflow.startWorkflow()];
  assert.equal(again, id);

  const page = await runs.search(0, 10, "workflowType = 'found' AND status IN (RUNNING)", "*", "startTime:ASC");
  assert.deepEqual([page.totalHits, page.results.map((run) => run.workflowId)], [2, [id, other]]);
  const correlated = await runs.getByCorrelationIds({ correlationIds: ["order-1"], workflowNames: ["found"] });
  assert.equal(correlated["order-1"][0].workflowId, id);

  const tasks = clients.getTaskClient();
  const [task] = (await tasks.search(0, 10, "", "*", `workflowId='${id}'`)).results;
  await tasks.addTaskLog(task.taskId, "half way");
  assert.equal((await tasks.getTaskLogs(task.taskId))[0].log, "half way");
  assert.deepEqual(await tasks.getQueueSizeForTask(["work"]), { work: 2 });
});

test("a schedule fires, except while it is paused", async (t) => {
  const { clients, build, advance } = await serve(t);
  await build("report", signalWait("forever"));
  const scheduler = clients.getSchedulerClient();
  await scheduler.saveSchedule({
    name: "hourly",
    cronExpression: "0 0 * ? * *",
    startWorkflowRequest: { name: "report", version: 1 },
  });
  const first = await advance({ by: "1h" });
  await scheduler.pauseSchedule("hourly");
  await advance({ by: "150m" });
  await scheduler.resumeSchedule("hourly");
  const second = await advance({ by: "30m" });

  const { results } = await scheduler.search(0, 10, "startTime:ASC", "*", "workflowType = report");
  assert.deepEqual(results.map((firing) => firing.scheduledTime), [first, second]);
  assert.equal((await scheduler.getAllSchedules("report"))[0].name, "hourly");
  await scheduler.deleteSchedule("hourly");
  await assert.rejects(scheduler.getSchedule("hourly"), /hourly/);
});

test("an incoming event completes a HUMAN task", async (t) => {
  const { clients, build, ended } = await serve(t);
  const id = await (await build("review", sdk.humanTask("review"))).startWorkflow();
  const events = clients.getEventClient();
  const complete_task = { workflowId: "${run}", taskRefName: "review", output: { verdict: "${verdict}" } };
  const actions = [{ action: "complete_task", complete_task }];
  await events.addEventHandler({ name: "on_review", event: "reviewed", active: true, actions });
  assert.equal((await events.getEventHandlerByName("on_review")).event, "reviewed");
  await events.handleIncomingEvent({ event: "reviewed", run: id, verdict: "fine" });
  assert.equal((await ended(id)).output.verdict, "fine");
  await events.removeEventHandler("on_review");
  assert.deepEqual(await events.getAllEventHandlers(), []);
});

test("definitions keep their tags, and can be tried on mocks", async (t) => {
  const { clients, runs, build } = await serve(t);
  await build("tried", sdk.simpleTask("work", "work", {}));
  const metadata = clients.getMetadataClient();
  await metadata.addWorkflowTag({ key: "team", value: "sales" }, "tried");
  assert.equal((await metadata.getWorkflowTags("tried"))[0].value, "sales");

  const taskRefToMockOutput = { work: [{ status: "COMPLETED", output: { n: 7 } }] };
  assert.deepEqual((await runs.testWorkflow({ name: "tried", taskRefToMockOutput })).output, { n: 7 });
  await metadata.unregisterWorkflow("tried", 1);
  assert.deepEqual(await metadata.getAllWorkflowDefs(), []);
});

test("the SDK trades its key for a token, and is held to its role", async (t) => {
  const { serverUrl, createKey } = await start(t);
  const signIn = (keyId) => sdk.OrkesClients.from({ serverUrl, keyId, keySecret: createKey(keyId), refreshTokenInterval: 0 });
  const [admin, reader] = [await signIn("admin"), await signIn("reader")];
  const request = { name: "flow", workflowDef: { name: "flow", tasks: [{ name: "n", taskReferenceName: "n", type: "NOOP" }] } };
  const id = await admin.getWorkflowClient().startWorkflow(request);
  assert.equal((await reader.getWorkflowClient().getExecution(id)).createdBy, "admin");
  await assert.rejects(reader.getWorkflowClient().startWorkflow(request), /has the role reader/);
});
