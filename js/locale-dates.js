// The common date formats of en-US. Gives a function from locales, options and the calling method
// to the members of a formatter.
(function (host, load) {
  "use strict";

  const { localeOf, readOptions, unsupported } = load("locale");

  const MONTHS = "January February March April May June July August September October November December".split(" ");
  const WEEKDAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday".split(" ");
  const NAME_LENGTHS = { long: Infinity, short: 3, narrow: 1 };
  const DIGITS = ["numeric", "2-digit"];
  const NAMES = Object.keys(NAME_LENGTHS);
  const OPTIONS = {
    weekday: NAMES,
    year: DIGITS,
    month: [...DIGITS, ...NAMES],
    day: DIGITS,
    hour: DIGITS,
    minute: DIGITS,
    second: DIGITS,
    fractionalSecondDigits: { min: 1, max: 3 },
    timeZoneName: ["short"],
    timeZone: String,
    hour12: Boolean,
    hourCycle: ["h12", "h23"],
    dateStyle: ["full", "long", "medium", "short"],
    timeStyle: ["long", "medium", "short"],
    calendar: ["gregory"],
    numberingSystem: ["latn"],
  };
  const DATE_FIELDS = ["weekday", "year", "month", "day"];
  const TIME_FIELDS = ["hour", "minute", "second", "fractionalSecondDigits"];
  const DATE_STYLES = {
    full: { weekday: "long", year: "numeric", month: "long", day: "numeric" },
    long: { year: "numeric", month: "long", day: "numeric" },
    medium: { year: "numeric", month: "short", day: "numeric" },
    short: { year: "2-digit", month: "numeric", day: "numeric" },
  };
  const CLOCK = { hour: "numeric", minute: "2-digit", second: "2-digit" };
  const TIME_STYLES = { long: { ...CLOCK, timeZoneName: "short" }, medium: CLOCK, short: { ...CLOCK, second: undefined } };

  // Patterns by the first letters of the fields that are asked for. A letter stands for its field.
  const NUMERIC_DATES = { y: "y", m: "m", d: "d", w: "w", ym: "m/y", md: "m/d", ymd: "m/d/y", wmd: "w, m/d", wymd: "w, m/d/y" };
  const NAMED_DATES = { m: "m", ym: "m y", md: "m d", ymd: "m d, y", wmd: "w, m d", wymd: "w, m d, y" };
  const TIMES = { h: "h", hm: "h:i", hms: "h:i:s", hmsf: "h:i:s.f" };
  const PARTS = {
    ...{ w: "weekday", y: "year", m: "month", d: "day", h: "hour", i: "minute", s: "second" },
    ...{ f: "fractionalSecond", p: "dayPeriod", z: "timeZoneName" },
  };
  // Zones whose usual abbreviation is also their name in en-US.
  const NAMED_ZONES = /^(UTC|America\/(New_York|Chicago|Denver|Los_Angeles|Phoenix|Anchorage|Toronto|Vancouver))$/;

  function withDefaults(options, method) {
    const has = (fields) => fields.some((field) => options[field] !== undefined);
    const { dateStyle, timeStyle } = options;
    if (dateStyle || timeStyle) {
      const clash = has([...DATE_FIELDS, ...TIME_FIELDS, "timeZoneName"]);
      if (clash || (method === "date" && timeStyle) || (method === "time" && dateStyle)) {
        throw new TypeError("dateStyle and timeStyle cannot be combined with these options");
      }
      return { ...options, ...DATE_STYLES[dateStyle], ...TIME_STYLES[timeStyle] };
    }
    if ((method !== "time" && has(DATE_FIELDS)) || (method !== "date" && has(TIME_FIELDS))) return options;
    const date = { year: "numeric", month: "numeric", day: "numeric" };
    return { ...options, ...(method !== "time" && date), ...((method === "time" || method === "both") && CLOCK) };
  }

  function patternOf(options, twelveHours) {
    const lookUp = (patterns, fields) => {
      const asked = fields.filter((field) => options[field] !== undefined);
      if (!asked.length) return "";
      return patterns[asked.map((field) => field[0]).join("")] ?? unsupported(`the combination ${asked.join(", ")}`);
    };
    const date = lookUp(NAMES.includes(options.month) ? NAMED_DATES : NUMERIC_DATES, DATE_FIELDS);
    const time = lookUp(TIMES, TIME_FIELDS);
    const zone = options.timeZoneName ? " z" : "";
    if (!time) return zone ? unsupported("timeZoneName without a time") : date;
    const joint = !date ? "" : date === "w" ? " " : options.month === "long" ? " @ " : ", ";
    return `${date}${joint}${time}${twelveHours ? " p" : ""}${zone}`;
  }

  // The offset from UTC in seconds, and the zone's name and abbreviation where they are needed.
  function zoneAt(date, { timeZone, timeZoneName }) {
    if (timeZone === undefined && !timeZoneName) return [undefined, -60 * date.getTimezoneOffset()];
    const name = timeZone ?? host.timeZone() ?? unsupported("the name of the host's time zone");
    return host.zoneAt(name, date.getTime()) ?? unsupported(`timeZone: "${name}"`);
  }

  function zoneName(name, offset, abbreviation) {
    if (NAMED_ZONES.test(name) && /^(UTC|(AK|[ECMP])[SD]T)$/.test(abbreviation)) return abbreviation;
    if (!/^(Europe|Asia|Australia)\//.test(name) || offset <= 0 || offset % 60) unsupported(`timeZoneName for ${name}`);
    const minutes = (offset / 60) % 60;
    return `GMT+${Math.floor(offset / 3600)}${minutes ? `:${minutes}` : ""}`;
  }

  return (locales, given, method) => {
    const locale = localeOf(locales);
    const options = withDefaults(readOptions(given, OPTIONS, ["era", "dayPeriod"]), method);
    const twelveHours = options.hour12 ?? options.hourCycle !== "h23";
    const pattern = patternOf(options, twelveHours);
    const two = (number) => `${number % 100}`.padStart(2, "0");
    const written = (number, form) => (form === "2-digit" ? two(number) : `${number}`);

    function formatToParts(input) {
      const date = new Date(input === undefined ? Date.now() : Number(input));
      if (Number.isNaN(date.getTime())) throw new RangeError("Invalid time value");
      const [name, offset, abbreviation] = zoneAt(date, options);
      const local = new Date(date.getTime() + 1000 * offset);
      if (local.getUTCFullYear() < 1) unsupported("a date before the year 1");
      const [month, hour] = [local.getUTCMonth(), local.getUTCHours()];
      const fields = {
        w: () => WEEKDAYS[local.getUTCDay()].slice(0, NAME_LENGTHS[options.weekday]),
        y: () => written(local.getUTCFullYear(), options.year),
        m: () =>
          NAMES.includes(options.month)
            ? MONTHS[month].slice(0, NAME_LENGTHS[options.month])
            : written(month + 1, options.month),
        d: () => written(local.getUTCDate(), options.day),
        // In en-US, `hour12: false` counts from 1 to 24.
        h: () => (twelveHours ? written(hour % 12 || 12, options.hour) : two(hour || (options.hour12 === false ? 24 : 0))),
        i: () => two(local.getUTCMinutes()),
        s: () => two(local.getUTCSeconds()),
        f: () => `${local.getUTCMilliseconds()}`.padStart(3, "0").slice(0, options.fractionalSecondDigits),
        p: () => (hour < 12 ? "AM" : "PM"),
        z: () => zoneName(name, offset, abbreviation),
      };
      return pattern
        .match(/[a-z]|[^a-z]+/g)
        .map((piece) => ({ type: PARTS[piece] ?? "literal", value: fields[piece]?.() ?? piece.replace("@", "at") }));
    }

    return {
      format: (input) => formatToParts(input).reduce((text, part) => text + part.value, ""),
      formatToParts,
      resolvedOptions: () => ({
        locale,
        calendar: "gregory",
        numberingSystem: "latn",
        ...options,
        timeZone: zoneAt(new Date(0), { ...options, timeZoneName: true })[0],
      }),
    };
  };
});
