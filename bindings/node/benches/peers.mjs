// toolscript beside @langchain/quickjs and @ai-sdk/code-mode: a fresh sandbox for each run, and an async tool.
import { experimental_runCodeMode as runCodeMode } from "@ai-sdk/code-mode";
import { tool as langchainTool } from "@langchain/core/tools";
import { ReplSession } from "@langchain/quickjs";
import { Runtime } from "toolscript";
import { z } from "zod";
import { medians, row, shown } from "./timing.mjs";

const ONE_CALL = { steps: "", result: "await tools.add({a: 40, b: 2})", expected: 42 };
const WORKLOADS = {
  "One call": ONE_CALL,
  "One call, after 200 ms of idleness": { ...ONE_CALL, pauseMs: 200 },
  "1,000 calls in turn": {
    steps: "let n = 0; for (let i = 0; i < 1000; i++) n = Number(await tools.add({a: n, b: 1}));",
    result: "n",
    expected: 1000,
  },
  "100 calls at once": {
    steps: "const sums = await Promise.all(Array.from({length: 100}, (_, i) => tools.add({a: i, b: 1})));",
    result: "sums.length",
    expected: 100,
  },
};

const add = {
  description: "Add two numbers",
  inputSchema: z.object({ a: z.number(), b: z.number() }),
  execute: async ({ a, b }) => a + b,
};
const session = new Runtime({ tools: { add } }).session();
const langchainTools = [
  langchainTool(add.execute, { name: "add", description: add.description, schema: add.inputSchema }),
];

async function langchain(source) {
  const sandbox = new ReplSession("bench", { tools: langchainTools, maxPtcCalls: null });
  const { value } = await sandbox.eval(source, 60_000);
  sandbox.dispose();
  return value;
}

const executionPolicy = { maxBridgeRequests: 10_000, maxInFlightBridgeRequests: 1_000 };

row("Workload", "toolscript", "@langchain/quickjs", "@ai-sdk/code-mode", "Times the faster");
for (const [name, { steps, result, expected, pauseMs }] of Object.entries(WORKLOADS)) {
  const jobs = [
    async () => (await session.exec(steps + result)).text,
    () => langchain(steps + result),
    () => runCodeMode({ js: `${steps} return ${result}`, tools: { add }, options: { executionPolicy } }),
  ];
  const [ours, ...theirs] = await medians(jobs, expected, pauseMs);
  row(name, shown(ours), ...theirs.map(shown), `${(Math.min(...theirs) / ours).toFixed(1)}×`);
}
