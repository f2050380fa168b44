// The globals that every script has, and the functions that the engine calls.
// This runs once in a worker, before the heap image is taken, so what it captures is pristine.
(function (host) {
  "use strict";

  const { apply, construct, ownKeys } = Reflect;
  const { create, defineProperty, freeze, getOwnPropertyDescriptor, setPrototypeOf } = Object;
  const { isArray } = Array;
  const { isView } = ArrayBuffer;
  const { isError } = Error;
  const { DOMException } = globalThis;
  const { isRawJSON, parse, rawJSON, stringify } = JSON;
  const objectPrototype = Object.prototype;
  const unbind = (method) => Function.prototype.call.bind(method);
  const bind = unbind(Function.prototype.bind);
  const tagOf = unbind(objectPrototype.toString);
  const framesOf = unbind(getOwnPropertyDescriptor(Error.prototype, "stack").get);
  const headline = unbind(Error.prototype.toString);
  const eachOfMap = unbind(Map.prototype.forEach);
  const eachOfSet = unbind(Set.prototype.forEach);

  const define = (object, name, value, enumerable = false) =>
    defineProperty(object, name, { __proto__: null, value, enumerable, writable: true, configurable: true });

  const replace = (object, name, wrapper) => define(object, name, defineProperty(wrapper, "name", { value: name }));

  // A property that is computed on first use, and that a script may overwrite.
  const defineLazily = (object, name, compute) =>
    defineProperty(object, name, {
      __proto__: null,
      configurable: true,
      get() {
        const value = compute();
        Reflect.defineProperty(object, name, { __proto__: null, value, writable: true });
        return value;
      },
      set(value) {
        define(object, name, value);
      },
    });

  const modules = create(null);
  const load = (name, feature = name) => {
    if (modules[name]) return modules[name];
    const module = host.module(name);
    if (!module) throw new Error(`this needs toolscript's "${feature}" feature, which the host has turned off`);
    return (modules[name] = module(host, load));
  };

  for (const name of ["text", "notify", "yield_control", "exit", "store", "load", "recall"]) {
    define(globalThis, name, host[name]);
  }
  defineProperty(globalThis, "$toolscript$last", { value: host.reachedLast });
  defineLazily(globalThis, "inputs", host.inputs);
  for (const [module, names] of Object.entries({
    buffer: ["Buffer"],
    clone: ["structuredClone"],
    console: ["console"],
    crypto: ["crypto"],
    encoding: ["TextEncoder", "TextDecoder"],
    media: ["image", "audio", "generatedImage"],
    url: ["URL", "URLSearchParams"],
    locale: ["Intl"],
  })) {
    if (!host.hasModule(module)) continue;
    for (const name of names) defineLazily(globalThis, name, () => load(module)[name]);
  }
  delete globalThis.Atomics;
  delete globalThis.SharedArrayBuffer;

  // Tools.

  class ToolError extends Error {}
  define(ToolError.prototype, "name", "ToolError");
  define(globalThis, "ToolError", ToolError);

  let allTools;
  const listTools = () => {
    if (!allTools) {
      allTools = freeze(host.allTools());
      for (let index = 0; index < allTools.length; index++) freeze(allTools[index]);
    }
    return allTools;
  };
  defineLazily(globalThis, "ALL_TOOLS", listTools);

  const bound = create(null);
  const toolNamed = (name, isProbe = false) => {
    if (bound[name] !== undefined && bound[name] !== null) return bound[name];
    const isOrdinary = host.checkTool(name, isProbe);
    return isOrdinary === undefined ? undefined : (bound[name] = bind(host.call, undefined, name, isOrdinary));
  };
  const findTool = (name) => {
    try {
      return typeof name === "string" ? toolNamed(name, true) : undefined;
    } catch {
      return undefined;
    }
  };
  const tools = new Proxy(create(null), {
    __proto__: null,
    get(_, name) {
      if (name in bound && name !== "then") return bound[name];
      // The language itself looks these up, in `await tools` for one.
      if (typeof name === "symbol" || name === "then" || name === "toJSON") return undefined;
      return name in objectPrototype ? (findTool(name) ?? objectPrototype[name]) : toolNamed(name);
    },
    set(_, name, value) {
      bound[name] = value;
      return true;
    },
    has: (_, name) => findTool(name) !== undefined,
    ownKeys: () => listTools().map((tool) => tool.name),
    getOwnPropertyDescriptor(_, name) {
      const value = findTool(name);
      return value && { __proto__: null, value, enumerable: true, configurable: true };
    },
  });
  define(globalThis, "tools", tools);
  const lenient = new Proxy(create(null), { __proto__: null, get: (_, name) => findTool(name) });
  defineProperty(globalThis, "$toolscript$probe", { value: (object) => (object === tools ? lenient : object) });

  // A call that lost a race does not hold the run, so the engine has to hear of the race.
  function* entering(values, entrants) {
    for (const value of values) {
      entrants[entrants.length] = value;
      yield value;
    }
  }
  for (const name of ["race", "any"]) {
    const native = Promise[name];
    replace(Promise, name, function (values) {
      const entrants = [];
      const race = apply(native, this, [entering(values, entrants)]);
      host.raced(race, entrants);
      return race;
    });
  }

  // Timers, the clock and chance. The last two come from the engine so that they can be replayed.

  const timer =
    (repeats) =>
    (callback, delay, ...args) => {
      if (typeof callback !== "function") throw new TypeError("a timer's first argument must be a function");
      return host.setTimer(args.length ? () => apply(callback, undefined, args) : callback, +delay, repeats);
    };
  const clearTimer = (id) => host.clearTimer(+id);
  define(globalThis, "setTimeout", timer(false));
  define(globalThis, "setInterval", timer(true));
  define(globalThis, "clearTimeout", clearTimer);
  define(globalThis, "clearInterval", clearTimer);

  // A run that uses local time can be restored only in the same time zone, so the host is told.
  // The methods that depend on the zone have stand-ins until the first is called.
  const NativeDate = globalThis.Date;
  const datePrototype = NativeDate.prototype;
  const offsetOf = unbind(datePrototype.getTimezoneOffset);
  let standIns = [];
  function useLocalTime() {
    if (!standIns) return;
    for (let index = 0; index < standIns.length; index++) {
      const { name, native, standIn } = standIns[index];
      if (getOwnPropertyDescriptor(datePrototype, name)?.value !== standIn) continue;
      Reflect.defineProperty(datePrototype, name, { __proto__: null, value: native });
    }
    standIns = undefined;
    const minutes = (month) => -offsetOf(new NativeDate(2025, month));
    host.localTime(`${minutes(0)} minutes in January and ${minutes(6)} in July`);
  }
  const localMethods = ["getDay", "getTimezoneOffset", "toString", "toDateString", "toTimeString"];
  for (const part of ["FullYear", "Year", "Month", "Date", "Hours", "Minutes"]) {
    localMethods.push(`get${part}`, `set${part}`);
  }
  for (const name of localMethods) {
    const native = datePrototype[name];
    const { [name]: standIn } = {
      [name](...args) {
        useLocalTime();
        return apply(native, this, args);
      },
    };
    define(datePrototype, name, defineProperty(standIn, "length", { value: native.length }));
    standIns.push({ name, native, standIn });
  }
  const noteText = (text) => {
    if (!standIns || typeof text !== "string") return;
    const { length } = text;
    const isDateOnly = length === 10 && text[4] === "-";
    const hasOffset = text[length - 3] === ":" && (text[length - 6] === "+" || text[length - 6] === "-");
    if (text[length - 1] !== "Z" && !isDateOnly && !hasOffset) useLocalTime();
  };

  function Date(...args) {
    if (!new.target) return `${new NativeDate(host.now())}`;
    if (args.length > 1) useLocalTime();
    else noteText(args[0]);
    return construct(NativeDate, args.length ? args : [host.now()], new.target);
  }
  Date.prototype = define(NativeDate.prototype, "constructor", Date);
  const nativeParse = NativeDate.parse;
  replace(Date, "parse", (text) => {
    noteText(text);
    return nativeParse(text);
  });
  define(define(Date, "now", host.now), "UTC", NativeDate.UTC);
  define(globalThis, "Date", defineProperty(Date, "length", { value: 7 }));
  define(Math, "random", host.random);
  defineLazily(globalThis, "performance", () => {
    const timeOrigin = host.now();
    return { timeOrigin, now: () => host.now() - timeOrigin };
  });

  // QuickJS's own locale methods ignore the locale.
  for (const [type, names] of [
    [String, ["localeCompare", "toLocaleLowerCase", "toLocaleUpperCase"]],
    [Number, ["toLocaleString"]],
    [BigInt, ["toLocaleString"]],
    [Array, ["toLocaleString"]],
    [Date, ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"]],
  ]) {
    const kind = type.name;
    for (const name of names) {
      let method;
      define(type.prototype, name, function (first, second, third) {
        return (method ??= load("locale").methods[kind][name])(this, first, second, third);
      });
    }
  }

  if (host.withDefaultOrder) {
    replace(String.prototype, "localeCompare", host.withDefaultOrder(String.prototype.localeCompare));
  }

  // QuickJS keeps no last match, and `undefined` would pass for an empty group.
  function noLastMatch() {
    throw new TypeError("RegExp.$1 and the like are not supported in scripts: use the result of match or exec");
  }
  for (const sign of "123456789&+_`'") defineProperty(RegExp, `$${sign}`, { get: noLastMatch });
  for (const name of ["input", "lastMatch", "lastParen", "leftContext", "rightContext"]) {
    defineProperty(RegExp, name, { get: noLastMatch });
  }

  // JSON: a faster parser and writer for the common case, and a BigInt as its digits.

  replace(JSON, "parse", (text, reviver) => {
    const value = typeof text === "string" && reviver === undefined ? host.parse(text, false) : undefined;
    return value === undefined ? parse(text, reviver) : value;
  });

  const digits = (value) => (typeof value === "bigint" ? rawJSON(`${value}`) : value);
  // A BigInt has a `toJSON` only while there is no replacer, from which that would hide it.
  let writesDigits = false;
  function toDigits() {
    return digits(this);
  }
  defineProperty(BigInt.prototype, "toJSON", {
    configurable: true,
    get: () => (writesDigits ? toDigits : undefined),
    set(method) {
      define(BigInt.prototype, "toJSON", method);
    },
  });
  replace(JSON, "stringify", (value, replacer, space) => {
    if ((replacer === undefined || replacer === null) && (space === undefined || typeof space === "number")) {
      const text = host.stringify(value, space);
      if (text !== undefined) return text;
    }
    const withDigits = function (key, member) {
      return digits(apply(replacer, this, [key, member]));
    };
    const before = writesDigits;
    writesDigits = typeof replacer !== "function";
    try {
      return stringify(value, writesDigits ? replacer : withDigits, space);
    } finally {
      writesDigits = before;
    }
  });

  const parseExactly = (text) =>
    parse(text, (_, value, { source }) => {
      if (typeof value === "string") return value.toWellFormed();
      const losesDigits = typeof value === "number" && `${value}` !== source && /^-?\d{16,4000}$/.test(source);
      return losesDigits ? BigInt(source) : value;
    });

  // MCP results. What few scripts need is in `results.js`.

  const resultPrototype = create(objectPrototype);
  define(resultPrototype, "toString", function () {
    return this.output;
  });
  const textOf = (block) => block?.text ?? block?.resource?.text;
  const results = () => (modules.results ??= host.module("results")(textOf));
  const parseText = (text) => host.parse(text, true) ?? parseExactly(text);

  function mcpResult(result, tool) {
    const { content, structuredContent } = result;
    let output;
    for (let index = 0; index < content.length; index++) {
      const text = textOf(content[index]);
      if (typeof text === "string") output = output === undefined ? text : `${output}\n${text}`;
    }
    if (output !== undefined || structuredContent === undefined) define(result, "output", (output ??= ""));
    else defineLazily(result, "output", () => stringify(structuredContent, (_, value) => digits(value)));
    const json = () => structuredContent ?? host.parse(result.output, true) ?? results().data(result, tool, parseText);
    return setPrototypeOf(define(result, "json", json), resultPrototype);
  }

  // Errors.

  // As in V8, a stack starts with the error itself.
  defineProperty(Error.prototype, "stack", {
    configurable: true,
    get() {
      return isError(this) ? headline(this) + host.stack(framesOf(this)) : undefined;
    },
    set(value) {
      define(this, "stack", value);
    },
  });
  define(Error, "captureStackTrace", (target) => {
    if (!isError(target)) define(target, "stack", new Error().stack);
  });
  const frames = (error) => `${isError(error) ? framesOf(error) : error instanceof DOMException ? error.stack : ""}`;

  // What comes before a thrown value that is printed without a name.
  function thrownPrefix(value) {
    if (isError(value)) return "";
    const isObject = typeof value === "object" && value !== null && tagOf(value) === "[object Object]";
    if (!isObject || getOwnPropertyDescriptor(value, "name")) return "Uncaught ";
    const name = value.name ?? value.constructor?.name;
    return typeof name === "string" && name !== "Object" && name !== "" ? `Uncaught ${name} ` : "Uncaught ";
  }

  function toolError(site, tool, kind, message, data) {
    setPrototypeOf(site, ToolError.prototype);
    define(site, "tool", tool, true);
    define(site, "kind", kind, true);
    define(site, "message", message, true);
    // Not enumerable, since the message says the same.
    return define(site, "data", data);
  }

  // For printing: the form that a built-in kind of value takes, its label, and what is inside.
  function classify(value) {
    if (typeof value === "symbol") return ["label", `Symbol(${value.description ?? ""})`, null];
    if (typeof value === "function") return ["label", `[Function ${value.name || "(anonymous)"}]`, null];
    if (isArray(value)) return ["array", "", value];
    if (isRawJSON(value)) return ["raw", value.rawJSON, null];
    if (isError(value)) {
      const details = { __proto__: null, ...value };
      if (value.cause !== undefined) details.cause = value.cause;
      if (value.errors !== undefined) details.errors = value.errors;
      delete details.name;
      delete details.message;
      const label = value.message ? `${value.name}: ${value.message}` : `${value.name}`;
      return ["error", label, ownKeys(details).length ? details : null];
    }
    const tag = tagOf(value).slice(8, -1);
    const items = [];
    switch (tag) {
      case "Object":
        return ["object", "", value];
      case "Arguments":
        return ["array", "", value];
      case "Map":
        eachOfMap(value, (item, key) => (items[items.length] = [key, item]));
        return ["list", `Map(${items.length})`, items];
      case "Set":
        eachOfSet(value, (item) => (items[items.length] = item));
        return ["list", `Set(${items.length})`, items];
      case "Number":
      case "String":
      case "Boolean":
      case "BigInt":
        return ["boxed", "", value.valueOf()];
      case "DOMException":
        return ["error", headline(value), null];
      case "URLSearchParams":
        return ["list", tag, [...value]];
      case "RegExp":
        return ["label", `${value}`, null];
      case "ArrayBuffer":
      case "DataView":
        return ["label", `${tag}(${value.byteLength})`, null];
      default:
        if (isView(value)) return ["list", `${tag}(${value.length})`, value];
        return ["label", typeof value.next === "function" ? `[${tag}: spread it into an array]` : `[${tag}]`, null];
    }
  }

  return {
    classify,
    frames,
    mcpResult,
    parseExactly,
    resultPrototype,
    reviveResults: (value) => results().revive(value, mcpResult),
    shownResult: (result, standsAlone) => results().shown(result, standsAlone, parseText),
    storedResult: (result) => results().stored(result),
    thrownPrefix,
    toolError,
  };
});
