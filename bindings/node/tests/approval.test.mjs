// Approval hooks, and runs that wait for an answer.
import assert from "node:assert/strict";
import { test } from "node:test";
import { node } from "./helpers.mjs";
import { askLater, PAY, shop } from "./shop.mjs";

test("the hook decides", async () => {
  const cases = [
    [true, /paid/, ["pay 550"]],
    [{ replace: { cents: 1 } }, /paid/, ["pay 1"]],
    [{ deny: "too dear" }, /denied.*too dear/, []],
    [false, /denied/, []],
    [undefined, /an approval must be true, false/, []],
    ["no", /an approval must be true, false/, []],
  ];
  for (const [answer, text, payments] of cases) {
    const log = [];
    assert.match((await shop(log, async ({ args }) => (args.cents === 550 ? answer : true)).exec(PAY)).text, text);
    assert.deepEqual(log, ["price", ...payments]);
  }
});

test("a gated tool is denied without a hook, and a child cannot allow what its parent denies", async () => {
  const log = [];
  assert.match((await shop(log).exec(PAY)).text, /^denied/);
  assert.match(
    (
      await shop(log, ({ tool }) => tool !== "pay")
        .child({ approve: () => true })
        .exec(PAY)
    ).text,
    /^denied/,
  );
  assert.deepEqual(log, ["price", "price"]);
});

test("a run resumes in a new process with no call repeated", async () => {
  const session = shop([], askLater);
  const { checkpoint } = await session.exec(PAY);
  assert.deepEqual(
    checkpoint.pending.map(({ tool, args }) => [tool, args]),
    [["pay", { cents: 550 }]],
  );
  await assert.rejects(session.resume(checkpoint, { other: true }), /no call "other" waits/);
  const program = `
    import { Checkpoint } from "toolscript";
    import { askLater, shop } from "./shop.mjs";
    const [log, checkpoint] = [[], new Checkpoint(JSON.parse(process.argv[1]).checkpoint)];
    console.log((await shop(log, askLater).resume(checkpoint, { [checkpoint.pending[0].id]: true })).text, ...log);`;
  assert.equal(node(program, JSON.stringify({ checkpoint })), "paid pay 550");
});

test("a replacement without arguments is refused, and the checkpoint still resumes", async () => {
  const session = shop([], askLater);
  const { checkpoint } = await session.exec(PAY);
  const [{ id }] = checkpoint.pending;
  await assert.rejects(session.resume(checkpoint, { [id]: { replace: undefined } }), /an approval must be/);
  assert.equal((await session.resume(checkpoint, { [id]: true })).text, "paid");
});
