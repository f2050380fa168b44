// Times several ways to do one job, side by side.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";

const ROUNDS = 5;
const ROUND_MS = 300;

/** Each job's median time in milliseconds. They take turns, and every answer is checked. */
export async function medians(jobs, expected, pauseMs = 0) {
  const times = jobs.map(() => []);
  for (const job of jobs) await job();
  for (let round = 0; round < ROUNDS; round++) {
    for (const [index, job] of jobs.entries()) {
      const until = performance.now() + Math.max(ROUND_MS, 4 * pauseMs);
      while (performance.now() < until) {
        if (pauseMs > 0) await setTimeout(pauseMs);
        const began = performance.now();
        const answer = await job();
        times[index].push(performance.now() - began);
        assert.equal(String(answer), String(expected));
      }
    }
  }
  return times.map((each) => each.sort((a, b) => a - b)[each.length >> 1]);
}

export const shown = (ms) => (ms < 1 ? `${Math.round(ms * 1000)} µs` : `${ms.toFixed(1)} ms`);
export const row = (...cells) => console.log(`| ${cells.join(" | ")} |`);
