// What a result costs as it grows.
import { Runtime } from "toolscript";
import { medians, row, shown } from "./timing.mjs";

const ROW_BYTES = 100;

async function measure(value) {
  const session = new Runtime({ tools: { get: { execute: async () => value } } }).session();
  const [ms] = await medians([async () => (await session.exec("(await tools.get()).length")).text], value.length);
  return shown(ms);
}

row("Size", "Text", "Objects");
for (let size = 1_000; size <= 10_000_000; size *= 10) {
  const rows = Array.from({ length: size / ROW_BYTES }, (_, id) => ({ id, name: "n".repeat(64), note: null }));
  row(`${(size / 1000).toLocaleString("en-US")} kB`, await measure("x".repeat(size)), await measure(rows));
}
