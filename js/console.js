// `console`: every method that shows something appends a line, as `text` does.
(function (host) {
  "use strict";

  const { text, now } = host;
  const counts = { __proto__: null };
  const starts = { __proto__: null };
  const timeLog = (label = "default") => text(`${label}: ${now() - starts[label]}ms`);
  const group = (...labels) => void (labels.length && text(...labels));

  return {
    console: {
      log: text,
      info: text,
      warn: text,
      error: text,
      debug: text,
      trace: text,
      dir: (value) => text(value),
      table: (rows) => text(rows),
      assert: (condition, ...details) => void (condition || text("Assertion failed", ...details)),
      count: (label = "default") => text(`${label}: ${(counts[label] = (counts[label] ?? 0) + 1)}`),
      countReset: (label = "default") => void delete counts[label],
      time: (label = "default") => void (starts[label] = now()),
      timeLog,
      timeEnd: timeLog,
      group,
      groupCollapsed: group,
      groupEnd() {},
      clear() {},
    },
  };
});
