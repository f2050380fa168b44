// Tools, and the values that cross.
import assert from "node:assert/strict";
import { test } from "node:test";
import { runInNewContext } from "node:vm";
import { Runtime, ToolError } from "toolscript";
import { z } from "zod";

const sessionWith = (tools) => new Runtime({ tools }).session();
const giving = (value) => sessionWith({ get: { execute: () => value } });

test("a Zod schema describes and parses the arguments", async () => {
  const inputSchema = z.object({ a: z.number().describe("The first one"), b: z.number().default(1) });
  const session = sessionWith({
    add: { description: "Adds", inputSchema, outputSchema: z.number(), execute: async ({ a, b }) => a + b },
  });
  assert.match(session.definitions()[0].description, /The first one[^]*a: number[^]*b\?: number[^]*Promise<number>/);
  assert.equal((await session.exec("await tools.add({a: 40})")).text, "41");
});

test("invalid arguments never reach the tool", async () => {
  const execute = () => assert.fail("it ran");
  const session = sessionWith({
    plain: { inputSchema: { type: "object", required: ["q"] }, execute },
    refined: { inputSchema: z.object({ n: z.number().refine(async (n) => n % 2 === 0, "must be even") }), execute },
  });
  assert.equal((await session.exec("await tools.plain({}).catch(e => e.kind)")).text, "invalid_arguments");
  assert.match((await session.exec("await tools.refined({n: 1})")).text, /args\.n: must be even/);
});

test("a 64-bit integer goes there and back", async () => {
  for (const id of [2n ** 53n + 1n, -(2n ** 63n), 2n ** 64n - 1n]) {
    let seen;
    const tools = {
      get: { execute: () => ({ id }) },
      put: { inputSchema: { type: "object" }, execute: (args) => void (seen = args.id) },
    };
    await sessionWith(tools).exec("await tools.put(await tools.get())");
    assert.equal(seen, id);
  }
});

test("common values cross", async () => {
  const value = {
    when: new Date(0),
    map: new Map([[1, new Set(["a"])]]),
    gone: undefined,
    text: "é😀\0\ud800",
    own: new (class {
      x = 1;
    })(),
  };
  const expected = { when: "1970-01-01T00:00:00.000Z", map: { 1: ["a"] }, text: "é😀\0\ufffd", own: { x: 1 } };
  assert.deepEqual(JSON.parse((await giving(value).exec("JSON.stringify(await tools.get())")).text), expected);
  assert.equal((await giving(undefined).exec("String(await tools.get())")).text, "null");
});

test("a value that cannot cross is named", async () => {
  const cycle = [];
  cycle.push(cycle);
  const cases = [
    [{ rows: [1, NaN] }, 'result["rows"][1] is NaN'],
    [[2n ** 64n], "result[0] is an integer of over 64 bits"],
    [{ f() {} }, 'result["f"] is a function'],
    [[Promise.resolve()], "result[0] is of the class Promise"],
    [Buffer.from("a"), "result is binary data"],
    [new Date(NaN), "an invalid date"],
    [cycle, "a cycle"],
  ];
  for (const [value, named] of cases) {
    const report = await giving(value).exec("await tools.get()");
    assert.ok(report.error.message.includes(named), report.text);
    assert.equal(report.calls[0].status, "unknown");
  }
});

test("a definition that cannot be used is named", () => {
  const execute = () => {};
  assert.throws(
    () => sessionWith({ when: { inputSchema: z.object({ at: z.date() }), execute } }),
    /tool "when": its schema cannot be made/,
  );
  assert.throws(
    () => sessionWith({ pay: { needsAproval: true, execute } }),
    /tool "pay": "needsAproval" is not one of/,
  );
  assert.throws(() => sessionWith({ pay: { needsApproval: () => true, execute } }), /tool "pay".*needs_approval/);
  assert.throws(() => sessionWith({ pay: {} }), /tool "pay" has no execute/);
  assert.throws(() => new Runtime({ limits: { cpu: 1 } }), /"cpu" is not one of/);
  assert.throws(() => new Runtime().session({ aprove: execute }), /"aprove" is not one of/);
});

test("what a tool throws is a ToolError in the script, and the host keeps it", async () => {
  const thrown = new RangeError("too far");
  const session = sessionWith({
    go: { execute: () => Promise.reject(thrown) },
    pay: {
      execute() {
        throw new ToolError("no funds", { data: { balance: 3 } });
      },
    },
  });
  const report = await session.exec("await tools.go().catch(e => `${e.name} ${e.message}`)");
  assert.equal(report.text, "ToolError RangeError: too far");
  assert.equal(report.exceptions.get(report.calls[0].id), thrown);
  assert.equal((await session.exec("await tools.pay().catch(e => e.data.balance)")).text, "3");
});

test("bad options are refused before anything runs, and an inherited trait counts", async () => {
  class Gated {
    get needsApproval() {
      return true;
    }
    execute() {
      assert.fail("it ran");
    }
  }
  const session = sessionWith({ gated: new Gated() });
  assert.equal((await session.exec("await tools.gated().catch(e => e.kind)")).text, "denied");
  await assert.rejects(session.exec("1", { signal: new AbortController() }), /must be an AbortSignal/);
  await assert.rejects(session.exec("1", { abortSignal: 1 }), /"abortSignal" is not one of/);
  assert.throws(() => session.child({ approve: false }), /must be a function/);
  assert.throws(() => sessionWith({ add: { inputSchema: { n: z.number() }, execute() {} } }), /z\.object/);
});

test("a large round number stays a number", async () => {
  const kind = { inputSchema: z.object({ n: z.number() }), execute: ({ n }) => typeof n };
  assert.equal((await sessionWith({ kind }).exec("await tools.kind({n: 1e16})")).text, "number");
});

test("an error from another realm gives the script its message, and not the host's stack", async () => {
  const session = sessionWith({ get: { execute: () => runInNewContext("throw new RangeError('too far')") } });
  assert.equal((await session.exec("await tools.get().catch(e => e.message)")).output, "RangeError: too far");
});

test("a mistake in a ToolError's options, or a Map of tools, is named", () => {
  assert.throws(() => new ToolError("gone", { kind: "missing" }), /the kind "missing" is not one of failed, /);
  assert.throws(() => new ToolError("lost", { outcome_unknown: true }), /"outcome_unknown" is not one of/);
  assert.throws(() => sessionWith(new Map([["get", { execute() {} }]])), /an object with a member for each tool/);
});
