// `Intl` and the locale methods: Node's answer for en-US and en-GB, or an error naming what is unsupported.
(function (host, load) {
  "use strict";

  const { collate } = host;

  function unsupported(what) {
    throw new RangeError(`${what} is not supported in scripts`);
  }

  // The first of `locales`, which must be among `supported`.
  function localeOf(locales, supported = ["en-US", "en", "en-GB"]) {
    if (locales === null) throw new TypeError("the locale cannot be null");
    const wanted = (Array.isArray(locales) ? locales[0] : locales) ?? "default";
    if (wanted === "default") return "en-US";
    const found = supported.find((locale) => locale.toLowerCase() === `${wanted}`.toLowerCase());
    return found ?? unsupported(`the locale "${wanted}" (use "en-US")`);
  }

  // Reads options by a table of what each may be: a list of values, Boolean, String, or
  // {min, max}. An option of the standard that the table lacks belongs in `refused`.
  function readOptions(options, table, refused = []) {
    if (options === null) throw new TypeError("the options cannot be null");
    const read = {};
    for (const name of refused) if (options?.[name] !== undefined) unsupported(`the option ${name}`);
    for (const [name, rule] of Object.entries(table)) {
      const value = options?.[name];
      if (value === undefined) continue;
      if (typeof rule === "function") read[name] = rule(value);
      else if (Array.isArray(rule)) read[name] = rule.includes(value) ? value : unsupported(`${name}: "${value}"`);
      else if (value >= rule.min && value <= rule.max) read[name] = Math.floor(value);
      else throw new RangeError(`${name} value is out of range.`);
    }
    return read;
  }

  const SENSITIVITIES = ["base", "accent", "case", "variant"];
  const NO_OPTIONS = Object.create(null);

  // The bits that the native collator takes. A sort asks for the same ones at every comparison.
  let [lastLocales, lastUsage, lastSensitivity, lastNumeric, lastPunctuation, lastCase] = [];
  let lastBits = 3;
  function collation(locales, options = NO_OPTIONS) {
    if (options === null || (locales !== undefined && typeof locales !== "string"))
      return readCollation(locales, options);
    const { usage, sensitivity, numeric, ignorePunctuation, caseFirst, collation: kind } = options;
    if (
      locales !== lastLocales ||
      usage !== lastUsage ||
      sensitivity !== lastSensitivity ||
      numeric !== lastNumeric ||
      ignorePunctuation !== lastPunctuation ||
      caseFirst !== lastCase ||
      kind !== undefined
    ) {
      lastBits = readCollation(locales, { usage, sensitivity, numeric, ignorePunctuation, caseFirst, collation: kind });
      [lastLocales, lastUsage, lastSensitivity] = [locales, usage, sensitivity];
      [lastNumeric, lastPunctuation, lastCase] = [numeric, ignorePunctuation, caseFirst];
    }
    return lastBits;
  }

  function readCollation(locales, options) {
    // These sort as the root locale does.
    localeOf(locales, ["en-US", "en", "en-GB", "en-CA", "en-AU", "de", "de-DE", "fr", "fr-FR", "it", "pt", "nl"]);
    const table = {
      usage: ["sort"],
      sensitivity: SENSITIVITIES,
      numeric: Boolean,
      ignorePunctuation: Boolean,
      caseFirst: ["upper", "lower", "false", false],
    };
    const {
      sensitivity = "variant",
      numeric,
      ignorePunctuation,
      caseFirst,
    } = readOptions(options, table, ["collation"]);
    return (
      SENSITIVITIES.indexOf(sensitivity) | (numeric << 2) | (ignorePunctuation << 3) | ((caseFirst === "upper") << 4)
    );
  }

  const numbers = (locales, options) => load("locale-numbers")(locales, options);
  const dates = (locales, options, method) => load("locale-dates")(locales, options, method);

  // A constructor of `Intl` that works with or without `new`. What is missing is simply not there, so that a script can
  // test for it.
  function service(members) {
    return function Service(locales, options) {
      return Object.assign(Object.create(Service.prototype), members(locales, options));
    };
  }

  function listFormat(locales, options) {
    const isBritish = localeOf(locales) === "en-GB";
    const table = { type: ["conjunction", "disjunction", "unit"], style: ["long", "short", "narrow"] };
    const { type = "conjunction", style = "long" } = readOptions(options, table);
    const and = { long: "and ", short: isBritish ? "and " : "& " }[style];
    const word = { conjunction: and, disjunction: "or " }[type] ?? "";
    const comma = type === "unit" && style === "narrow" ? " " : ", ";
    return (list = []) => {
      const items = [...list];
      if (items.some((item) => typeof item !== "string")) throw new TypeError("a list's items must be strings");
      if (items.length < 2) return items.join("");
      const last = items.pop();
      return `${items.join(comma)}${word && (isBritish || items.length === 1) ? " " : comma}${word}${last}`;
    };
  }

  function pluralRules(locales, options) {
    localeOf(locales);
    const digits = ["Fraction", "Significant"].flatMap((kind) => [`minimum${kind}Digits`, `maximum${kind}Digits`]);
    const { type } = readOptions(options, { type: ["cardinal", "ordinal"] }, [...digits, "roundingMode"]);
    return (value) => {
      const size = Number(Math.abs(value).toFixed(3));
      if (type !== "ordinal") return size === 1 ? "one" : "other";
      return (Math.floor((size % 100) / 10) !== 1 && { 1: "one", 2: "two", 3: "few" }[size % 10]) || "other";
    };
  }

  function relativeTimeFormat(locales, options) {
    localeOf(locales);
    const { numeric } = readOptions(options, { numeric: ["always", "auto"], style: ["long"] });
    return (input, units) => {
      const [value, unit] = [Number(input), /^(second|minute|hour|day|week|month|quarter|year)s?$/.exec(units)?.[1]];
      if (!unit || !Number.isFinite(value)) throw new RangeError(`${input} ${units} is not a relative time`);
      const phrases = {
        second: { 1: "now" },
        minute: { 1: "this minute" },
        hour: { 1: "this hour" },
        day: ["yesterday", "today", "tomorrow"],
      }[unit] ?? [`last ${unit}`, `this ${unit}`, `next ${unit}`];
      // ICU takes a value within half a hundredth of a whole number for that number.
      const phrase = numeric === "auto" && phrases[Math.round(value * 100) / 100 + 1];
      const size = numbers()(Math.abs(value));
      const span = `${size} ${unit}${size === "1" ? "" : "s"}`;
      return phrase || (value < 0 || Object.is(value, -0) ? `${span} ago` : `in ${span}`);
    };
  }

  const Intl = {
    Collator: service((locales, options) => {
      const settings = collation(locales, options);
      return { compare: (a, b) => collate(settings, `${a}`, `${b}`) };
    }),
    NumberFormat: service((...args) => ({ format: numbers(...args) })),
    DateTimeFormat: service((locales, options) => dates(locales, options, "Intl")),
    ListFormat: service((...args) => ({ format: listFormat(...args) })),
    PluralRules: service((...args) => ({ select: pluralRules(...args) })),
    RelativeTimeFormat: service((...args) => ({ format: relativeTimeFormat(...args) })),
  };
  for (const name of Object.keys(Intl)) Object.defineProperty(Intl, name, { enumerable: false });

  const formatNumber = (value, locales, options) => numbers(locales, options)(value);
  const formatDate = (method) => (date, locales, options) =>
    Number.isNaN(date.getTime()) ? "Invalid Date" : dates(locales, options, method).format(date);

  function textOf(receiver) {
    if (receiver === null || receiver === undefined) throw new TypeError(`${receiver} is not a string`);
    return `${receiver}`;
  }

  const methods = {
    String: {
      localeCompare(a, b, locales, options) {
        if (typeof a === "string" && typeof b === "string") return collate(collation(locales, options), a, b);
        return collate(collation(locales, options), textOf(a), `${b}`);
      },
      toLocaleLowerCase: (text, locales) => (localeOf(locales), textOf(text).toLowerCase()),
      toLocaleUpperCase: (text, locales) => (localeOf(locales), textOf(text).toUpperCase()),
    },
    Number: { toLocaleString: formatNumber },
    BigInt: { toLocaleString: formatNumber },
    Array: {
      toLocaleString: (items, locales, options) =>
        Array.from(items, (item) => item?.toLocaleString(locales, options) ?? "").join(","),
    },
    Date: {
      toLocaleString: formatDate("both"),
      toLocaleDateString: formatDate("date"),
      toLocaleTimeString: formatDate("time"),
    },
  };

  return { Intl, methods, localeOf, readOptions, unsupported };
});
