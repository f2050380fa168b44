// `structuredClone`.
(function () {
  "use strict";

  const ERRORS = { __proto__: null, EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError };

  function refuse(what) {
    throw new DOMException(`${what} could not be cloned`, "DataCloneError");
  }

  function clone(value, copies) {
    if (typeof value === "function" || typeof value === "symbol") refuse(`a ${typeof value}`);
    if (typeof value !== "object" || value === null) return value;
    const known = copies.get(value);
    if (known) return known;
    const isPlain = Array.isArray(value) || Object.getPrototypeOf(value) === Object.prototype;
    return (isPlain ? undefined : cloneBuiltIn(value, copies)) ?? cloneMembers(value, copies);
  }

  const put = (copy, key, value, enumerable) =>
    Object.defineProperty(copy, key, { value, enumerable, writable: true, configurable: true });

  function cloneMembers(value, copies) {
    const copy = Array.isArray(value) ? [] : {};
    copies.set(value, copy);
    for (const key of Object.keys(value)) {
      const member = clone(value[key], copies);
      // Assigning is faster, but would run an inherited setter such as that of `__proto__`.
      if (key in copy) put(copy, key, member, true);
      else copy[key] = member;
    }
    if (Array.isArray(value)) copy.length = value.length;
    return copy;
  }

  // `undefined` for any other object.
  function cloneBuiltIn(value, copies) {
    const keep = (copy) => (copies.set(value, copy), copy);

    if (value instanceof Date) return keep(new Date(value.getTime()));
    if (value instanceof RegExp) return keep(new RegExp(value.source, value.flags));
    if (value instanceof ArrayBuffer) return keep(value.slice(0));
    if ([Number, String, Boolean, BigInt].some((type) => value instanceof type)) return keep(Object(value.valueOf()));
    if (ArrayBuffer.isView(value)) {
      const View = globalThis[value[Symbol.toStringTag]];
      return keep(new View(clone(value.buffer, copies), value.byteOffset, value.length ?? value.byteLength));
    }
    if (value instanceof Map) {
      const copy = keep(new Map());
      for (const [key, item] of value) copy.set(clone(key, copies), clone(item, copies));
      return copy;
    }
    if (value instanceof Set) {
      const copy = keep(new Set());
      for (const item of value) copy.add(clone(item, copies));
      return copy;
    }
    if (value instanceof Error) {
      const copy = keep(new (ERRORS[value.name] ?? Error)());
      for (const key of ["message", "cause"]) {
        if (Object.hasOwn(value, key)) put(copy, key, clone(value[key], copies), false);
      }
      return put(copy, "stack", clone(value.stack, copies), false);
    }
    for (const type of [Symbol, Promise, WeakMap, WeakSet, WeakRef, Iterator]) {
      if (value instanceof type) refuse(`a ${type.name}`);
    }
    return undefined;
  }

  return {
    structuredClone(value, options) {
      if (!arguments.length) throw new TypeError("structuredClone needs a value");
      const copy = clone(value, new Map());
      for (const buffer of options?.transfer ?? []) buffer.transfer();
      return copy;
    },
  };
});
