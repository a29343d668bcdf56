// The agent with a scripted model, which needs no key. The sandbox is real.
import assert from "node:assert/strict";
import { test } from "node:test";
import { assistantMessage, functionCall, ScriptedModel } from "@openai/agents/testing";
import { addUpOrders } from "./agent.ts";

const script = "+NR > 1 { total += $2 * $3 }\n+END { print total }\n";

test("the agent adds up the orders", async () => {
  const model = new ScriptedModel([
    [functionCall("exec_command", { cmd: "cat orders.csv" }, { callId: "1" })],
    [functionCall("exec_command", { cmd: "awk -F, -f total.awk orders.csv" }, { callId: "2" })], // which is not there yet
    [{ type: "apply_patch_call", callId: "3", status: "completed", operation: { type: "create_file", path: "total.awk", diff: script } }],
    [functionCall("exec_command", { cmd: "awk -F, -f total.awk orders.csv | tee total.txt" }, { callId: "4" })],
    [assistantMessage("I wrote the total.")],
  ]);
  assert.deepEqual(await addUpOrders(model), { answer: "I wrote the total.", total: "2300" });
  model.assertComplete();
  const told = JSON.stringify(model.lastCall?.request.input);
  for (const output of [/ink,2,425/, /exited with code 2/, /2300/]) {
    assert.match(told, output);
  }
});
