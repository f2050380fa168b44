// Number formats for en-US and en-GB. Gives a function from locales and options to a formatter.
(function (host, load) {
  "use strict";

  const { localeOf, readOptions, unsupported } = load("locale");

  // Each currency's symbol and usual fraction digits.
  const CURRENCIES = {
    __proto__: null,
    USD: ["$", 2],
    EUR: ["€", 2],
    GBP: ["£", 2],
    JPY: ["¥", 0],
    CNY: ["CN¥", 2],
    INR: ["₹", 2],
    KRW: ["₩", 0],
    CAD: ["CA$", 2],
    AUD: ["A$", 2],
    BRL: ["R$", 2],
    MXN: ["MX$", 2],
    HKD: ["HK$", 2],
    NZD: ["NZ$", 2],
  };
  const BRITISH_SYMBOLS = { $: "US$", "¥": "JP¥" };
  const COMPACT = {
    short: ["", "K", "M", "B", "T"],
    long: ["", " thousand", " million", " billion", " trillion"],
  };
  const OPTIONS = {
    style: ["decimal", "percent", "currency"],
    currency: String,
    currencyDisplay: ["symbol"],
    currencySign: ["standard"],
    notation: ["standard", "compact"],
    compactDisplay: ["short", "long"],
    signDisplay: ["auto", "always", "never", "exceptZero", "negative"],
    useGrouping: [true, false, "auto", "always", "min2"],
    roundingMode: ["halfExpand"],
    roundingPriority: ["auto"],
    roundingIncrement: [1],
    trailingZeroDisplay: ["auto"],
    numberingSystem: ["latn"],
    minimumIntegerDigits: { min: 1, max: 21 },
    minimumFractionDigits: { min: 0, max: 100 },
    maximumFractionDigits: { min: 0, max: 100 },
    minimumSignificantDigits: { min: 1, max: 21 },
    maximumSignificantDigits: { min: 1, max: 21 },
  };

  function currencyOf({ style, currency }) {
    if (style !== "currency") return ["", undefined];
    if (currency === undefined) throw new TypeError("Currency code is required with currency style.");
    return CURRENCIES[currency.toUpperCase()] ?? unsupported(`currency: "${currency}"`);
  }

  // A function from a number's magnitude to the powers of ten at which it is rounded and padded.
  function precisionOf(options, currencyDigits) {
    let { minimumFractionDigits: min, maximumFractionDigits: max } = options;
    const { minimumSignificantDigits: fewest, maximumSignificantDigits: most } = options;
    if (fewest !== undefined || most !== undefined) {
      if (fewest > most) throw new RangeError("maximumSignificantDigits value is out of range.");
      return (magnitude) => [magnitude + 1 - (most ?? 21), magnitude + 1 - (fewest ?? 1)];
    }
    if (options.notation === "compact" && min === undefined && max === undefined) {
      return (magnitude) => [Math.min(0, magnitude - 1), 0];
    }
    if (min > max) throw new RangeError("maximumFractionDigits value is out of range.");
    min ??= Math.min(currencyDigits ?? 0, max ?? Infinity);
    max ??= Math.max(currencyDigits ?? (options.style === "percent" ? 0 : 3), min);
    return () => [-max, -min];
  }

  // The power of ten of the first significant digit in a number's text.
  function magnitudeOf(digits) {
    const [mantissa, exponent = 0] = digits.replaceAll(",", "").split("e");
    const [whole, fraction = ""] = mantissa.split(".");
    const first = (whole + fraction).search(/[1-9]/);
    return first < 0 ? undefined : whole.length - 1 - first + Number(exponent);
  }

  function formatter(locales, given) {
    const isBritish = localeOf(locales) === "en-GB";
    const options = readOptions(given, OPTIONS);
    const { style, notation, compactDisplay = "short", signDisplay = "auto", minimumIntegerDigits = 1 } = options;
    const compact = notation === "compact";
    if (compact && (style === "percent" || (style === "currency" && compactDisplay === "long"))) {
      unsupported(`notation: "compact" with style: "${style}"`);
    }
    // Versions of ICU differ on it.
    if (compact && isBritish && compactDisplay === "short") unsupported('notation: "compact" in the locale "en-GB"');
    const [american, currencyDigits] = currencyOf(options);
    const symbol = (isBritish && BRITISH_SYMBOLS[american]) || american;
    const precision = precisionOf(options, compact ? undefined : currencyDigits);
    const { useGrouping = "auto" } = options;
    const grouping = useGrouping === false ? 0 : useGrouping === "min2" || (compact && useGrouping === "auto") ? 1 : 2;

    function digitsOf(text) {
      const scale = style === "percent" ? 2 : 0;
      const written = (magnitude) => {
        const thousands = compact ? Math.min(4, Math.max(0, Math.floor(magnitude / 3))) : 0;
        const shift = 3 * thousands;
        const [roundAt, padTo] = precision(magnitude - shift);
        const digits = host.formatDecimal(text, scale - shift, roundAt, padTo, minimumIntegerDigits, grouping);
        return [digits + COMPACT[compactDisplay][thousands], magnitudeOf(digits) + shift];
      };
      const magnitude = magnitudeOf(text) + scale || 0;
      const [digits, rounded] = written(magnitude);
      // Rounding up may have reached the next power of ten, as 999,999 does in "1M".
      return rounded > magnitude ? written(rounded)[0] : digits;
    }

    return (input) => {
      if (typeof input === "string" && /\d{16}/.test(input.replace(".", ""))) unsupported("a string of over 15 digits");
      const value = typeof input === "bigint" ? input : Number(input);
      const negative = value < 0 || Object.is(value, -0);
      const size = negative ? -value : value;
      const digits = Number.isNaN(size) ? "NaN" : size === Infinity ? "∞" : digitsOf(`${size}`.replace("e+", "e"));
      const zero = !/[1-9∞]/.test(digits);
      const hidden = signDisplay === "never" || (zero && (signDisplay === "exceptZero" || signDisplay === "negative"));
      const sign = hidden ? "" : negative ? "-" : signDisplay === "always" || signDisplay === "exceptZero" ? "+" : "";
      return `${sign}${symbol}${digits}${style === "percent" ? "%" : ""}`;
    };
  }

  let plain;
  return (locales, options) =>
    locales === undefined && options === undefined ? (plain ??= formatter()) : formatter(locales, options);
});
