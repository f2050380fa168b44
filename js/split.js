// `text.split(/pattern/)` for a long text. The language tries the pattern at each position in turn, which a search for
// the next match equals as long as no script has changed what the language would look up on the way.
// This runs before any script, so what it captures is pristine.
(function () {
  "use strict";

  // In a shorter text, making sure of that costs more than it saves.
  const LONG_TEXT = 64;
  const FLAGS = ["dotAll", "global", "hasIndices", "ignoreCase", "multiline", "sticky", "unicode", "unicodeSets"];

  const { apply, getOwnPropertyDescriptor, getPrototypeOf, ownKeys, setPrototypeOf } = Reflect;
  const { hasOwn } = Object;
  const NativeRegExp = RegExp;
  const { prototype } = RegExp;
  const arrayPrototype = Array.prototype;
  const unbind = (method) => Function.prototype.call.bind(method);
  const getter = (name) => unbind(getOwnPropertyDescriptor(prototype, name).get);
  const [sourceOf, flagsOf, isSticky, isGlobal] = ["source", "flags", "sticky", "global"].map(getter);
  const [isUnicode, hasUnicodeSets] = ["unicode", "unicodeSets"].map(getter);
  const exec = unbind(prototype.exec);
  const slice = unbind(String.prototype.slice);
  const general = prototype[Symbol.split];

  function definitionOf(object, key) {
    const descriptor = getOwnPropertyDescriptor(object, key);
    return descriptor && (hasOwn(descriptor, "get") ? descriptor.get : descriptor.value);
  }
  const lookups = ["constructor", "exec", "flags", Symbol.match, ...FLAGS]
    .map((key) => ({ object: prototype, key }))
    .concat({ object: RegExp, key: Symbol.species })
    .map(({ object, key }) => ({ object, key, original: definitionOf(object, key) }));

  function isOrdinary(pattern) {
    try {
      // This throws for anything but a real RegExp, and so comes before what a Proxy could see.
      if (isUnicode(pattern) !== false || hasUnicodeSets(pattern) || isSticky(pattern)) return false;
    } catch {
      return false;
    }
    if (getPrototypeOf(pattern) !== prototype || ownKeys(pattern).length !== 1) return false;
    for (let index = 0; index < lookups.length; index++) {
      const { object, key, original } = lookups[index];
      if (definitionOf(object, key) !== original) return false;
    }
    return true;
  }

  function splitBySearching(pattern, text) {
    const searcher = new NativeRegExp(sourceOf(pattern), flagsOf(pattern) + (isGlobal(pattern) ? "" : "g"));
    // With no prototype, it has no setters to run.
    const parts = [];
    setPrototypeOf(parts, null);
    let start = 0;
    for (let match; (match = exec(searcher, text)) !== null && match.index < text.length;) {
      // An empty match where a part begins does not end that part.
      if (searcher.lastIndex === start) {
        searcher.lastIndex++;
        continue;
      }
      parts[parts.length] = slice(text, start, match.index);
      for (let group = 1; group < match.length; group++) parts[parts.length] = match[group];
      start = searcher.lastIndex;
    }
    parts[parts.length] = slice(text, start);
    setPrototypeOf(parts, arrayPrototype);
    return parts;
  }

  const methods = {
    [Symbol.split](text, limit) {
      const isLong = typeof text === "string" && text.length >= LONG_TEXT;
      if (isLong && limit === undefined && isOrdinary(this)) return splitBySearching(this, text);
      return apply(general, this, [text, limit]);
    },
  };
  return methods[Symbol.split];
});
