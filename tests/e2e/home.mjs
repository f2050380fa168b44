// A scratch home for a real client, and the settings that point each client at a scripted model.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";

export const modules = path.join(import.meta.dirname, "node_modules");

export class Home {
  // All that a program gets: nothing is inherited but PATH.
  env;

  // The directory is removed when the test `t` ends.
  constructor(t) {
    this.path = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "toolscript-")));
    t.after(() => fs.rmSync(this.path, { recursive: true, maxRetries: 5 }));
    this.project = `${this.path}/project`;
    this.temporary = `${this.path}/tmp`;
    this.bin = `${this.path}/bin`;
    for (const directory of [this.project, this.temporary, this.bin]) fs.mkdirSync(directory);
    this.env = { PATH: `${this.bin}:${modules}/.bin:${process.env.PATH}`, HOME: this.path, TMPDIR: this.temporary };
  }

  // Writes text as it is, and anything else as JSON.
  write(name, content) {
    const file = path.join(this.path, name);
    fs.mkdirSync(path.dirname(file), { recursive: true });
    fs.writeFileSync(file, typeof content === "string" ? content : JSON.stringify(content));
    return file;
  }

  read(name) {
    return fs.readFileSync(path.join(this.path, name), "utf8");
  }

  // Runs a program in the project's directory, with no input.
  run(program, args) {
    const networks = Object.keys(os.networkInterfaces());
    assert.deepEqual(networks, ["lo"], "real clients are only run under offline.sh");
    return new Promise((resolve) => {
      const options = { cwd: this.project, env: this.env, timeout: 120_000, maxBuffer: Infinity };
      const child = execFile(program, args, options, (error, stdout, stderr) =>
        resolve({ code: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
      );
      child.stdin.end();
    });
  }

  // Runs a program that must succeed, and gives its output.
  async check(program, args) {
    const { code, stdout, stderr } = await this.run(program, args);
    assert.equal(code, 0, stdout + stderr);
    return stdout;
  }
}

// Each of these turns off telemetry and update checks, and adds `entry`, the client's MCP settings.
export function setUpQwenCode(home, modelUrl, entry = "{}") {
  home.write(".qwen/settings.json", {
    general: { enableAutoUpdate: false },
    privacy: { usageStatisticsEnabled: false },
    telemetry: { enabled: false },
    memory: { enableManagedAutoMemory: false },
    security: { auth: { selectedType: "openai" } },
    ...JSON.parse(entry),
  });
  Object.assign(home.env, {
    OPENAI_BASE_URL: `${modelUrl}/v1`,
    OPENAI_API_KEY: "unused",
    OPENAI_MODEL: "scripted",
    QWEN_TELEMETRY_ENABLED: "false",
    QWEN_USAGE_STATISTICS_ENABLED: "false",
  });
}

export function setUpCodex(home, modelUrl, entry) {
  const settings = `
    model = "scripted"
    model_provider = "scripted"
    check_for_update_on_startup = false
    analytics.enabled = false
    feedback.enabled = false
    otel = { exporter = "none", metrics_exporter = "none" }
    model_providers.scripted = { name = "scripted", base_url = "${modelUrl}/v1", wire_api = "responses" }`;
  home.write(".codex/config.toml", `${settings}\n${entry}`);
}

export function setUpClaudeCode(home, modelUrl, entry) {
  home.write("project/.mcp.json", entry);
  Object.assign(home.env, {
    ANTHROPIC_BASE_URL: modelUrl,
    ANTHROPIC_API_KEY: "unused",
    // Claude Code defers MCP tools by default, but not for another base URL.
    ENABLE_TOOL_SEARCH: "true",
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
    DISABLE_TELEMETRY: "1",
    DISABLE_ERROR_REPORTING: "1",
    DISABLE_AUTOUPDATER: "1",
  });
}
