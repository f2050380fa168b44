// `Intl` and the locale methods: Node's answer for en-US, or an error naming what is unsupported.
(function (host, load) {
  "use strict";

  function unsupported(what) {
    throw new RangeError(`${what} is not supported in scripts`);
  }

  // The first of `locales`, which must be among `supported`.
  function localeOf(locales, supported = ["en-US", "en"]) {
    const wanted = (Array.isArray(locales) ? locales[0] : locales) ?? "default";
    if (wanted === "default") return "en-US";
    const found = supported.find((locale) => locale.toLowerCase() === `${wanted}`.toLowerCase());
    return found ?? unsupported(`the locale "${wanted}" (use "en-US")`);
  }

  // Reads options by a table of what each may be: a list of values, Boolean, String, or
  // {min, max}. An option of the standard that the table lacks belongs in `refused`.
  function readOptions(options, table, refused = []) {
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

  // The bits that the native collator takes.
  function collation(locales, options) {
    if (locales === undefined && options === undefined) return 3;
    // These sort as the root locale does.
    localeOf(locales, ["en-US", "en", "en-GB", "en-CA", "en-AU", "de", "de-DE", "fr", "fr-FR", "it", "pt", "nl"]);
    const table = {
      usage: ["sort"],
      sensitivity: SENSITIVITIES,
      numeric: Boolean,
      ignorePunctuation: Boolean,
      caseFirst: ["upper", "lower", "false"],
    };
    const { sensitivity = "variant", numeric, ignorePunctuation, caseFirst } = readOptions(options, table, ["collation"]);
    return SENSITIVITIES.indexOf(sensitivity) | (numeric << 2) | (ignorePunctuation << 3) | ((caseFirst === "upper") << 4);
  }

  const numbers = (locales, options) => load("locale-numbers")(locales, options);
  const dates = (locales, options, method) => load("locale-dates")(locales, options, method);

  // An object on which reading one of the standard's `missing` members throws.
  function refusing(object, name, missing) {
    for (const member of missing) Object.defineProperty(object, member, { get: () => unsupported(`${name}.${member}`) });
    return object;
  }

  // A constructor of `Intl` that works with or without `new`.
  function service(name, members, missing) {
    function Service(locales, options) {
      return Object.assign(Object.create(Service.prototype), members(locales, options));
    }
    refusing(Service.prototype, `Intl.${name}.prototype`, missing);
    return refusing(Service, `Intl.${name}`, ["supportedLocalesOf"]);
  }

  const RANGES = ["formatRange", "formatRangeToParts"];
  const Intl = {
    Collator: service(
      "Collator",
      (locales, options) => {
        const settings = collation(locales, options);
        return { compare: (a, b) => host.collate(settings, `${a}`, `${b}`) };
      },
      ["resolvedOptions"],
    ),
    NumberFormat: service("NumberFormat", (locales, options) => ({ format: numbers(locales, options) }), [
      ...RANGES,
      "formatToParts",
      "resolvedOptions",
    ]),
    DateTimeFormat: service("DateTimeFormat", (locales, options) => dates(locales, options, "Intl"), RANGES),
  };
  refusing(Intl, "Intl", [
    ...["DisplayNames", "DurationFormat", "ListFormat", "Locale", "PluralRules", "RelativeTimeFormat", "Segmenter"],
    ...["getCanonicalLocales", "supportedValuesOf"],
  ]);

  const formatNumber = (value, locales, options) => numbers(locales, options)(value);
  const formatDate = (method) => (date, locales, options) =>
    Number.isNaN(date.getTime()) ? "Invalid Date" : dates(locales, options, method).format(date);

  const methods = {
    String: {
      localeCompare: (a, b, locales, options) => host.collate(collation(locales, options), `${a}`, `${b}`),
      toLocaleLowerCase: (text, locales) => (localeOf(locales), `${text}`.toLowerCase()),
      toLocaleUpperCase: (text, locales) => (localeOf(locales), `${text}`.toUpperCase()),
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
