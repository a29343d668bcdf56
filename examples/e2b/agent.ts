// An agent that works in a sandbox through E2B's provider. Nothing here knows of Cordon: three variables point it there.
import { type Model, Runner } from "@openai/agents";
import { file, filesystem, Manifest, SandboxAgent, shell } from "@openai/agents/sandbox";
import { E2BSandboxClient } from "@openai/agents-extensions/sandbox/e2b";

const orders = "item,count,cents\npen,3,150\nink,2,425\npad,5,200\n";

export interface Outcome {
  answer: string;
  /** The file that the agent was asked to write, as read from the sandbox. */
  total: string;
}

/** Has the model add up some orders with a script of its own. Without a model, it takes the SDK's default. */
export async function addUpOrders(model?: Model): Promise<Outcome> {
  const manifest = new Manifest({ entries: { "orders.csv": file({ content: orders }) } });
  const agent = new SandboxAgent({
    name: "Bookkeeper",
    instructions: "Do sums with a script, never in your head.",
    model,
    capabilities: [shell(), filesystem()],
  });
  const session = await new E2BSandboxClient({ timeout: 300 }).create(manifest);
  try {
    const task = "Write the total of orders.csv, in cents, to total.txt.";
    const result = await new Runner({ tracingDisabled: true }).run(agent, task, { sandbox: { session } });
    const total = await session.readFile({ path: "total.txt" });
    return { answer: result.finalOutput ?? "", total: Buffer.from(total).toString().trim() };
  } finally {
    await session.close();
  }
}
