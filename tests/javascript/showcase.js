// A week in the life of a small shop, for the console to show.

const task = (type, name, inputParameters = {}, more = {}) => ({ name, taskReferenceName: name, type, inputParameters, ...more });

export const refund = {
  name: "refund",
  description: "Has a person approve a refund, then pays it.",
  inputParameters: ["orderId", "amount"],
  tasks: [
    task("HUMAN", "review", { order: "${workflow.input.orderId}", amount: "${workflow.input.amount}" }, { description: "Is this refund in order?" }),
    task("SIMPLE", "pay_out", { amount: "${workflow.input.amount}" }, { taskDefinition: { retryCount: 1, retryDelaySeconds: 30 } }),
    task("SUB_WORKFLOW", "thank", { name: "Ada" }, { subWorkflowParam: { name: "short_wait" } }),
  ],
};

/** Gives the ids of some runs that are worth a look. */
export async function fill(api) {
  const start = (name, input, correlationId) => api("POST", "/workflow", { name, input, correlationId });
  const work = async (type, status = "COMPLETED", more = {}) => {
    for (const { taskId, workflowInstanceId } of await api("GET", `/tasks/poll/batch/${type}?count=999&timeout=0&workerid=shop-1`)) {
      await api("POST", "/tasks", { taskId, workflowInstanceId, status, ...more });
    }
  };
  await api("POST", "/metadata/workflow", refund);
  await api("PUT", "/environment/SUPPORT_ADDRESS", "help@example.com");
  await api("POST", "/scheduler/schedules", { name: "weekly_review", cronExpression: "0 0 9 * * MON", zoneId: "Europe/Madrid", startWorkflowRequest: { name: "approval" } });
  await api("POST", "/event", { name: "on_order", event: "order.placed", active: true, actions: [{ action: "start_workflow", start_workflow: { name: "payment" } }] });

  const [failed, refunded] = [await start("refund", { orderId: 1041, amount: 120 }, "order-1041"), await start("refund", { orderId: 1042, amount: 35 }, "order-1042")];
  await api("POST", `/tasks/${refunded}/review/COMPLETED`, {});
  await work("pay_out");
  await api("POST", `/tasks/${failed}/review/COMPLETED`, { note: "Damaged in transit" });
  for (const attempt of [1, 2]) {
    await work("pay_out", "FAILED", { reasonForIncompletion: "The bank answered 503 Service Unavailable", logs: [{ log: `POST /transfers, try ${attempt}` }] });
    await api("POST", "/clock/advance", { by: "31s" });
  }
  const drip = await start("drip", { customerId: 7, timeZone: "Europe/Madrid" }, "customer-7");
  for (let round = 0; round < 8; round++) {
    for (let index = 0; index < 6 + ((round * 5) % 7); index++) {
      const [id, day] = [round * 20 + index, 8 + ((index * index + round * 3) % 23)];
      await Promise.all([
        start("payment", { orderId: 2000 + id }, `order-${2000 + id}`),
        start("wait_until", { date: `2027-01-${String(day).padStart(2, "0")} 09:00` }, `renewal-${id}`),
        index % 2 || start("quote_follow_up", { quoteId: `Q-${id}` }, `Q-${id}`),
        index % 3 || start("sla", { ticketId: id }, `ticket-${id}`),
        index % 9 || start("refund", { orderId: 1100 + id, amount: 15 + id }),
      ]);
    }
    await api("POST", "/clock/advance", { by: "7h 13m" });
    await Promise.all([work("send_mail"), work("fetch_quote", "COMPLETED", { outputData: { status: "accepted" } })]);
  }
  return { failed, refunded, drip, byLink: await start("approval_by_link", { approver: "ada@example.com" }) };
}
