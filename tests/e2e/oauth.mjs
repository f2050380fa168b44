// The client authorization scenarios of the MCP conformance suite, other than those for extensions.
// Usage: tests/e2e/offline.sh node tests/e2e/oauth.mjs PATH_TO_TOOLSCRIPT
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import path from "node:path";
import { test } from "node:test";
import { Home, modules } from "./home.mjs";

const conformance = `${modules}/.bin/conformance`;
const command = `node ${import.meta.dirname}/oauth-client.mjs ${path.resolve(process.argv[2])}`;
const listed = execFileSync(conformance, ["list", "--client"], { encoding: "utf8" });
const scenarios = [...listed.matchAll(/- (auth\/\S+) \[(\d[^\]]*)\]/g)];
assert.ok(scenarios.length >= 27);

for (const [, scenario, versions] of scenarios) {
  for (const version of versions.split(",").slice(-2)) {
    test(`${scenario} at ${version}`, async (t) => {
      const args = ["client", "--command", command, "--scenario", scenario, "--spec-version", version];
      const { code, stdout, stderr } = await new Home(t).run(conformance, args);
      assert.equal(code, 0, stdout + stderr);
      assert.match(stdout + stderr, /Passed: [1-9]\d*\/\d+, 0 failed, 0 warnings/);
    });
  }
}
