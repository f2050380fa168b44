import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";

export const PNG = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==",
  "base64",
);

/** Runs a module in a new process, beside the tests, and gives what it printed. It has to end by itself. */
export function node(program, ...args) {
  const options = { cwd: import.meta.dirname, encoding: "utf8", timeout: 60_000 };
  const { status, stderr, stdout } = spawnSync(
    process.execPath,
    ["--input-type=module", "-e", program, ...args],
    options,
  );
  assert.deepEqual({ status, stderr }, { status: 0, stderr: "" });
  return stdout.trim();
}

/** The ids of this process's children, on Linux. */
export function childProcesses() {
  return readdirSync("/proc/self/task").flatMap((thread) => {
    try {
      return readFileSync(`/proc/self/task/${thread}/children`, "utf8").match(/\d+/g) ?? [];
    } catch (error) {
      // The thread has ended since it was listed.
      if (error.code === "ENOENT" || error.code === "ESRCH") return [];
      throw error;
    }
  });
}
