import { Runtime } from "toolscript";

export const PAY =
  "store('k', 7); const cents = await tools.price({}); await tools.pay({cents}).catch(e => `${e.kind}: ${e.message}`)";

export function shop(log, approve) {
  const price = { execute: () => (log.push("price"), 550) };
  const pay = {
    inputSchema: { type: "object" },
    needsApproval: true,
    execute: ({ cents }) => (log.push(`pay ${cents}`), "paid"),
  };
  return new Runtime({ tools: { price, pay } }).session({ approve });
}

export const askLater = (call) => (call.needsApproval ? "later" : true);
