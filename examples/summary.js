// Globs, reads and greps a repository concurrently, and prints a summary.
const [paths, hits] = await Promise.all([
  tools.glob({ pattern: "src/**/*.rs" }),
  tools.grep({ pattern: "unsafe \\{", glob: "src/**" }),
]);
const files = await Promise.all(
  paths.map(async (path) => ({ path, lines: (await tools.read_file({ path })).split("\n").length - 1 })),
);
const total = (some) => some.reduce((sum, file) => sum + file.lines, 0).toLocaleString();

text(`${files.length} Rust files, ${total(files)} lines`);
for (const [folder, some] of Map.groupBy(files, (file) => file.path.match(/^src(\/\w+(?=\/))?/)[0])) {
  const blocks = hits.filter((hit) => some.some((file) => file.path === hit.path)).length;
  text(`${folder.padEnd(14)} ${total(some).padStart(6)} lines, ${blocks} unsafe blocks`);
}
