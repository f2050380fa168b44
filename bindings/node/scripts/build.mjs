// Builds the addon and the command into dist/. TOOLSCRIPT_PROFILE=dev makes a quick, slow build.
import { spawnSync } from "node:child_process";
import { copyFileSync, mkdirSync, rmSync } from "node:fs";

const profile = process.env.TOOLSCRIPT_PROFILE ?? "release";
const packages = ["--package", "toolscript-node", "--package", "toolscript"];
const args = ["build", "--locked", "--profile", profile, ...packages, "--message-format", "json-render-diagnostics"];
const { error, status, stdout } = spawnSync("cargo", args, {
  stdio: ["ignore", "pipe", "inherit"],
  encoding: "utf8",
  maxBuffer: Infinity,
});
if (error) throw new Error("the package needs Rust's cargo to build", { cause: error });
if (status !== 0) process.exit(status ?? 1);
const artifacts = stdout
  .trim()
  .split("\n")
  .map((line) => JSON.parse(line))
  .filter(({ reason }) => reason === "compiler-artifact");

rmSync("dist", { recursive: true, force: true });
mkdirSync("dist");
copyFileSync(artifacts.find(({ target }) => target.name === "toolscript_node").filenames[0], "dist/toolscript.node");
const { executable } = artifacts.find((artifact) => artifact.executable);
copyFileSync(executable, "dist/toolscript");
// npm's `bin` has one name for all systems. Windows adds the ending itself.
if (process.platform === "win32") copyFileSync(executable, "dist/toolscript.exe");
