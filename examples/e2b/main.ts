import { addUpOrders } from "./agent.ts";

const { answer, total } = await addUpOrders();
console.log(`${answer}\ntotal.txt holds ${total}`);
