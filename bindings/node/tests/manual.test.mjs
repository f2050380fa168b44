// The example, and the programs in the manual, which check.sh puts beside these tests.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { node } from "./helpers.mjs";

test("the example pauses and pays", () => {
  assert.equal(
    node("await import('../compiled/examples/with-ai-sdk.js')"),
    "approving pay { cents: 550 }\nI paid 550 cents.",
  );
});

test("each program in the manual prints what it shows", () => {
  const programs = [
    ...readFileSync(new URL("../node.md", import.meta.url), "utf8").matchAll(
      /```ts\n((?:(?!```)[^])*)```\n\n```text\n([^`]*)```/g,
    ),
  ];
  assert.equal(programs.length, 2);
  for (const [, program, printed] of programs) assert.equal(node(program), printed.trim());
});
