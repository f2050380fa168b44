// The example, and the programs in the manual, which check.sh puts beside these tests.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { node } from "./helpers.mjs";

// The `model` that the manual describes: it sends one script, and repeats the result.
const MODEL = `
import { MockLanguageModelV4 } from "ai/test";

const model = new MockLanguageModelV4({
  async doGenerate({ prompt }) {
    const { output } = prompt.at(-1).content[0];
    const input = JSON.stringify({ source: "await tools.add({a: 40, b: 2})" });
    const call = { type: "tool-call", toolCallId: "1", toolName: "exec", input };
    return {
      content: [output ? { type: "text", text: output.value } : call],
      finishReason: { unified: output ? "stop" : "tool-calls" },
      usage: { inputTokens: {}, outputTokens: {} },
      warnings: [],
    };
  },
});
`;

const root = new URL("../", import.meta.url);
const docs = readdirSync(new URL("docs", root)).filter((name) => name.endsWith(".md"));
const programs = ["README.md", ...docs.map((name) => `docs/${name}`)].flatMap((page) => {
  const blocks = readFileSync(new URL(page, root), "utf8").matchAll(
    /^```ts\n([^]*?)^```\n(?:\n```text\n([^]*?)^```\n)?/gm,
  );
  return [...blocks].map(([, program, shown], index) => ({ page, number: index + 1, program, shown }));
});

test("the example pauses and pays", () => {
  assert.equal(
    node("await import('../compiled/examples/with-ai-sdk.js')"),
    "approving pay { cents: 550 }\nI paid 550 cents.",
  );
});

test("the manual's programs are found", () => {
  const pages = programs.map(({ page }) => page);
  assert.ok(pages.includes("README.md") && pages.includes("docs/node.md"));
});

for (const { page, number, program, shown } of programs) {
  test(`program ${number} in ${page} prints what it shows`, () => {
    assert.ok(shown, "a program needs its output after it");
    const prelude = program.includes("toolscript/ai") ? MODEL : "";
    assert.equal(node(prelude + program), shown.trim());
  });
}
