// The common date formats of en-US and en-GB, and the all-digit ones of a few other locales. Gives a function
// from locales, options and the calling method to the members of a formatter.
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
    timeZoneName: ["short", "long", "shortOffset", "longOffset"],
    timeZone: String,
    hour12: Boolean,
    hourCycle: ["h12", "h23"],
    dateStyle: ["full", "long", "medium", "short"],
    timeStyle: ["full", "long", "medium", "short"],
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
  const TIME_STYLES = {
    full: { ...CLOCK, timeZoneName: "long" },
    long: { ...CLOCK, timeZoneName: "short" },
    medium: CLOCK,
    short: { ...CLOCK, second: undefined },
  };

  // Patterns by the first letters of the fields that are asked for. A letter stands for its field.
  const NUMERIC_DATES = {
    y: "y",
    m: "m",
    d: "d",
    w: "w",
    ym: "m/y",
    md: "m/d",
    ymd: "m/d/y",
    wmd: "w, m/d",
    wymd: "w, m/d/y",
  };
  const NAMED_DATES = { m: "m", ym: "m y", md: "m d", ymd: "m d, y", wmd: "w, m d", wymd: "w, m d, y" };
  const BRITISH_NUMERIC_DATES = {
    ...NUMERIC_DATES,
    md: "d/m",
    ymd: "d/m/y",
    wd: "w d",
    wmd: "w d/m",
    wymd: "w, d/m/y",
  };
  const BRITISH_NAMED_DATES = { ...NAMED_DATES, md: "d m", ymd: "d m y", wmd: "w d m", wymd: "w, d m y" };
  const TIMES = { h: "h", hm: "h:i", hms: "h:i:s", hmsf: "h:i:s.f", ms: "i:s", msf: "i:s.f" };
  // The locales that scripts use to get a 24-hour clock or another order: a date, and what follows it.
  const DIGIT_LOCALES = {
    "en-CA": ["y-m-d", ", "],
    "sv-SE": ["y-m-d", " "],
    sv: ["y-m-d", " "],
  };
  const PARTS = {
    w: "weekday",
    y: "year",
    m: "month",
    d: "day",
    h: "hour",
    i: "minute",
    s: "second",
    f: "fractionalSecond",
    p: "dayPeriod",
    z: "timeZoneName",
  };
  // Zones whose usual abbreviation is also their name in en-US.
  const NAMED_ZONES =
    /^(US\/(East|Central|Mount|Pac)|America\/(New_York|Chicago|Denver|Los_Angeles|Phoenix|Anchorage|Toronto|Vancouver))/;
  const REGIONS = { E: "Eastern", C: "Central", M: "Mountain", P: "Pacific", AK: "Alaska" };

  function withDefaults(options, method, clock) {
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
    return { ...options, ...(method !== "time" && date), ...((method === "time" || method === "both") && clock) };
  }

  function patternOf(options, twelveHours, isBritish) {
    const lookUp = (patterns, fields) => {
      const asked = fields.filter((field) => options[field] !== undefined);
      if (!asked.length) return "";
      return patterns[asked.map((field) => field[0]).join("")] ?? unsupported(`the combination ${asked.join(", ")}`);
    };
    const [named, numeric] = isBritish ? [BRITISH_NAMED_DATES, BRITISH_NUMERIC_DATES] : [NAMED_DATES, NUMERIC_DATES];
    const date = lookUp(NAMES.includes(options.month) ? named : numeric, DATE_FIELDS);
    const time = lookUp(TIMES, TIME_FIELDS);
    const zone = options.timeZoneName ? " z" : "";
    if (!time && !zone) return date;
    // Versions of ICU differ on it.
    if (isBritish && (zone || date === "w") && time === "h") unsupported("this combination without minute, in en-GB");
    const joint = !date ? "" : date === "w" && !zone ? " " : options.month === "long" ? " @ " : ", ";
    const clock = `${time}${twelveHours && options.hour ? " p" : ""}${zone}`;
    return options.hour || !(date || zone) ? date + joint + clock : unsupported("this combination without hour");
  }

  // The widths of the digits in en-GB, which ICU pads unless the options happen to match one of its own patterns.
  function britishWidths(options, twelveHours) {
    const { weekday, year, month, day, hour, minute, second, dateStyle, timeStyle } = options;
    const widths = { ...options };
    if (dateStyle === "short") widths.year = "numeric";
    if (DIGITS.includes(month) && (year || day) && (weekday || !day || month === day)) {
      Object.assign(widths, { month: "2-digit", day: day && "2-digit" });
    }
    const followsWeekday = weekday && !month && !day;
    const isExact = options.timeZoneName
      ? second && NAMES.includes(options.timeZoneName)
      : minute === "2-digit" && second !== "numeric" && !options.fractionalSecondDigits && !followsWeekday;
    if (hour && (timeStyle || (!twelveHours && !isExact))) widths.hour = "2-digit";
    return widths;
  }

  function digitPatternOf(locale, options, twelveHours) {
    const { year, month, day, hour, minute, weekday, dateStyle, timeStyle, timeZoneName, fractionalSecondDigits } =
      options;
    const [order, joint] = DIGIT_LOCALES[locale];
    const date = year === "numeric" && DIGITS.includes(month) && day === month ? order : "";
    const time = hour === "2-digit" && minute && !twelveHours ? (options.second ? "h:i:s" : "h:i") : "";
    const unwritten = (!date && (year ?? month ?? day)) || (!time && (hour ?? minute ?? options.second));
    if (unwritten || weekday || dateStyle || timeStyle || timeZoneName || fractionalSecondDigits) {
      unsupported(`this format in the locale "${locale}" (use "en-US")`);
    }
    return date && time ? date + joint + time : date + time;
  }

  // The offset from UTC in seconds, and the zone's name and abbreviation where they are needed.
  function zoneAt(date, { timeZone, timeZoneName }) {
    if (timeZone === undefined && !timeZoneName) return [undefined, -60 * date.getTimezoneOffset()];
    const name = timeZone ?? host.timeZone() ?? unsupported("the name of the host's time zone");
    return host.zoneAt(name, date.getTime()) ?? unsupported(`timeZone: "${name}"`);
  }

  function zoneName(name, offset, abbreviation, style, isBritish) {
    const refuse = () => unsupported(`timeZoneName: "${style}" for ${name}`);
    if (style === "short" || style === "long") {
      if (/^(Etc\/)?(UTC|GMT)$/.test(name)) return style === "long" ? "Coordinated Universal Time" : "UTC";
      const [, region, season] = (NAMED_ZONES.test(name) && /^(AK|[ECMP])([SD])T$/.exec(abbreviation)) || [];
      if (region && style === "short" && !isBritish) return abbreviation;
      if (region && style === "long") return `${REGIONS[region]} ${season === "S" ? "Standard" : "Daylight"} Time`;
      if (style === "long") refuse();
      if (name === "Europe/London" && !offset) return "GMT";
      if (isBritish && name.startsWith("Europe/") && /^([CEW]ES?T|BST)$/.test(abbreviation)) return abbreviation;
      if (isBritish && /^Asia\/(Dubai|Muscat)/.test(name)) return "GST";
      if (!region && !/^((Europe|Asia|Australia)\/|Pacific\/Auckland|America\/Sao_Paulo)/.test(name)) refuse();
      if (isBritish && /^EES?T$/.test(abbreviation)) refuse();
    }
    // Versions of ICU differ on how to write no offset.
    if (!offset || offset % 60) refuse();
    const [hours, minutes] = [Math.floor(Math.abs(offset) / 3600), (Math.abs(offset) / 60) % 60];
    const digits = style === "longOffset" ? `${two(hours)}:${two(minutes)}` : minutes ? `${hours}:${minutes}` : hours;
    return `GMT${offset < 0 ? "-" : "+"}${digits}`;
  }

  const two = (number) => `${number % 100}`.padStart(2, "0");

  return (locales, given, method) => {
    const locale = localeOf(locales, ["en-US", "en", "en-GB", ...Object.keys(DIGIT_LOCALES)]);
    const digitsOnly = locale in DIGIT_LOCALES;
    const asked = readOptions(given, OPTIONS, ["era", "dayPeriod"]);
    const isBritish = locale === "en-GB";
    const clock = isBritish ? { ...CLOCK, minute: "numeric", second: "numeric" } : CLOCK;
    const options = withDefaults(asked, method, digitsOnly ? { ...CLOCK, hour: "2-digit" } : clock);
    const usualCycle = isBritish || (digitsOnly && locale !== "en-CA") ? "h23" : "h12";
    const twelveHours = options.hour12 ?? (options.hourCycle ?? usualCycle) === "h12";
    const pattern = digitsOnly
      ? digitPatternOf(locale, options, twelveHours)
      : patternOf(options, twelveHours, isBritish);
    const widths = isBritish ? britishWidths(options, twelveHours) : options;
    const monthName = (month) =>
      isBritish && month === 8 && options.month === "short"
        ? "Sept"
        : MONTHS[month].slice(0, NAME_LENGTHS[options.month]);
    const written = (number, form) => (form === "2-digit" || (digitsOnly && number < 100) ? two(number) : `${number}`);

    function formatToParts(input) {
      const date = new Date(input === undefined ? Date.now() : Number(input));
      if (Number.isNaN(date.getTime())) throw new RangeError("Invalid time value");
      const [name, offset, abbreviation] = zoneAt(date, options);
      const local = new Date(date.getTime() + 1000 * offset);
      if (local.getUTCFullYear() < 1) unsupported("a date before the year 1");
      const [month, hour] = [local.getUTCMonth(), local.getUTCHours()];
      const fields = {
        w: () => WEEKDAYS[local.getUTCDay()].slice(0, NAME_LENGTHS[options.weekday]),
        y: () => written(local.getUTCFullYear(), widths.year),
        m: () => (NAMES.includes(options.month) ? monthName(month) : written(month + 1, widths.month)),
        d: () => written(local.getUTCDate(), widths.day),
        h: () => (twelveHours || isBritish ? written(twelveHours ? hour % 12 || 12 : hour, widths.hour) : two(hour)),
        i: () => two(local.getUTCMinutes()),
        s: () => two(local.getUTCSeconds()),
        f: () => `${local.getUTCMilliseconds()}`.padStart(3, "0").slice(0, options.fractionalSecondDigits),
        p: () => (isBritish ? ["am", "pm"] : ["AM", "PM"])[hour < 12 ? 0 : 1],
        z: () => zoneName(name, offset, abbreviation, options.timeZoneName, isBritish),
      };
      return pattern
        .match(/[a-z]|[^a-z]+/g)
        .map((piece) => ({ type: PARTS[piece] ?? "literal", value: fields[piece]?.() ?? piece.replace("@", "at") }));
    }

    return {
      format: (input) => formatToParts(input).reduce((text, part) => text + part.value, ""),
      formatToParts,
      resolvedOptions() {
        const [timeZone] = zoneAt(new Date(0), { ...options, timeZoneName: true });
        return Object.assign({ locale, calendar: "gregory", numberingSystem: "latn", timeZone }, options, { timeZone });
      },
    };
  };
});
