// The benchmark's workflows on DBOS, behind the least HTTP that can drive them.

import { createServer } from "node:http";
import { json } from "node:stream/consumers";

import { DBOS } from "@dbos-inc/dbos-sdk";
import pg from "pg";

const { DATABASE_URL, PORT } = process.env;
const HOUR_MS = 3_600_000;

/** @typedef {{ until: string }} Input */

/** @returns {number} */
const nowMs = () => performance.timeOrigin + performance.now();

/** @type {Record<string, (input: Input) => Promise<unknown>>} */
const bodies = {
  park: () => DBOS.sleep(HOUR_MS),
  async until(input) {
    const due = Date.parse(input.until);
    await DBOS.sleep(Math.max(1, due - Date.now()));
    return nowMs() - due;
  },
  signal: () => DBOS.recv(undefined, HOUR_MS / 1000),
};
const workflows = new Map(Object.entries(bodies).map(([name, body]) => [name, DBOS.registerWorkflow(body, { name })]));

// A handle from the start gives the result at once; one that is looked up polls for it.
/** @type {Map<string, { getResult(): Promise<unknown> }>} */
const handles = new Map();
const checks = new pg.Pool({ connectionString: DATABASE_URL, max: 2 });

/** @type {Record<string, string>} */
const COUNTS = {
  waiting: `SELECT count(DISTINCT workflow_uuid)::int AS n FROM dbos.operation_outputs
            JOIN dbos.workflow_status USING (workflow_uuid) WHERE workflow_uuid = ANY($1) AND status = 'PENDING'`,
  completed: "SELECT count(*)::int AS n FROM dbos.workflow_status WHERE workflow_uuid = ANY($1) AND status = 'SUCCESS'",
};

/** @type {Record<string, (name: string, body: any) => Promise<unknown>>} */
const routes = {
  async start(name, input) {
    const handle = await DBOS.startWorkflow(workflows.get(name))(input);
    handles.set(handle.workflowID, handle);
    return handle.workflowID;
  },
  count: async (state, ids) => (await checks.query(COUNTS[state], [ids])).rows[0].n,
  result: async (id) => handles.get(id)?.getResult(),
  async signal(id, body) {
    await DBOS.send(id, body);
    return handles.get(id)?.getResult();
  },
};

DBOS.setConfig({ name: "bench", systemDatabaseUrl: DATABASE_URL, systemDatabasePoolSize: 32, logLevel: "error" });
await DBOS.launch();
createServer({ keepAliveTimeout: HOUR_MS }, async (request, response) => {
  const [, route, name] = String(request.url).split("/");
  response.end(JSON.stringify(await routes[route](name, await json(request))));
}).listen(Number(PORT), "127.0.0.1");
