/** Values as JSON. What would change on the way is an error that names its path. */

/** The core's own limit on nesting. It also stops a cycle. */
const DEPTH = 100;
const LEAST = -(2n ** 63n);
const MOST = 2n ** 64n - 1n;

declare global {
  interface JSON {
    rawJSON(text: string): unknown;
  }
}

class Unencodable {
  /** The last step is first. */
  readonly path: string[] = [];
  constructor(readonly what: string) {}
}

/** `name` starts the path in an error. */
export function encode(value: unknown, name: string): string {
  try {
    return JSON.stringify(plain(value, DEPTH)) ?? "null";
  } catch (error) {
    if (!(error instanceof Unencodable)) throw error;
    throw new TypeError(`${name}${error.path.toReversed().slice(0, 20).join("")} is ${error.what}`, { cause: error });
  }
}

/** The value itself if `JSON.stringify` would write it as it is, and otherwise a copy that it will. */
function plain(value: unknown, depth: number): unknown {
  switch (typeof value) {
    case "string":
      return value.toWellFormed();
    case "number":
      if (!Number.isFinite(value)) throw new Unencodable(`${value}, which JSON cannot hold`);
      return value;
    case "bigint":
      if (value < LEAST || value > MOST) throw new Unencodable("an integer of over 64 bits: pass it as a string");
      return JSON.rawJSON(String(value));
    case "function":
    case "symbol":
      throw new Unencodable(`a ${typeof value}, which has no JSON form`);
    case "object":
      if (value === null) return value;
      if (depth === 0) throw new Unencodable(`a cycle, or nested over ${DEPTH} levels deep`);
      return plainObject(value, depth - 1);
    default:
      return value;
  }
}

function plainObject(value: object, depth: number): unknown {
  if (Array.isArray(value)) return plainItems(value, depth);
  if (value instanceof Date && Number.isNaN(value.getTime())) throw new Unencodable("an invalid date");
  if (ArrayBuffer.isView(value)) throw new Unencodable("binary data: pass it as base64, or as media");
  if ("toJSON" in value && typeof value.toJSON === "function") return plain(value.toJSON(), depth);
  if (value instanceof Set) return plainItems([...value], depth);
  if (value instanceof Map) return plainMembers(membersOf(value), depth);
  const kind = value.constructor === Object ? "Object" : Object.prototype.toString.call(value).slice(8, -1);
  if (kind !== "Object") throw new Unencodable(`of the class ${kind}, which has no JSON form`);
  return plainMembers(value as Record<string, unknown>, depth);
}

function membersOf(map: Map<unknown, unknown>): Record<string, unknown> {
  if ([...map.keys()].some((key) => typeof key === "object")) throw new Unencodable("a Map whose keys are objects");
  const members = Object.fromEntries(map);
  if (Object.keys(members).length !== map.size) throw new Unencodable("a Map with two keys that are the same as text");
  return members;
}

function member(value: unknown, key: string | number, depth: number): unknown {
  try {
    return plain(value, depth);
  } catch (error) {
    if (error instanceof Unencodable) error.path.push(`[${JSON.stringify(key)}]`);
    throw error;
  }
}

function plainItems(items: unknown[], depth: number): unknown[] {
  let copy: unknown[] | undefined;
  for (let index = 0; index < items.length; index++) {
    const form = member(items[index], index, depth);
    if (form === items[index]) continue;
    copy ??= [...items];
    copy[index] = form;
  }
  return copy ?? items;
}

function plainMembers(members: Record<string, unknown>, depth: number): Record<string, unknown> {
  let copy: Record<string, unknown> | undefined;
  for (const key of Object.keys(members)) {
    const value = members[key];
    const form = member(value, key, depth);
    if (form === value) continue;
    copy ??= { ...members };
    copy[key] = form;
  }
  return copy ?? members;
}

const LONG_INTEGER = /[[:,]-?\d{16}/;

/** An integer that a number would change becomes a BigInt. */
export function decode<T>(json: string): T {
  return LONG_INTEGER.test(json) ? JSON.parse(json, exact) : JSON.parse(json);
}

export function hasBigInt(json: string): boolean {
  if (!LONG_INTEGER.test(json)) return false;
  let isFound = false;
  JSON.parse(json, (...member) => {
    if (typeof exact(...member) === "bigint") isFound = true;
  });
  return isFound;
}

function exact(_key: string, value: unknown, { source = "" }: { source?: string } = {}): unknown {
  if (typeof value !== "number" || Number.isSafeInteger(value) || !/^-?\d+$/.test(source)) return value;
  const isUnchanged = String(value) === source && BigInt(value) === BigInt(source);
  return isUnchanged ? value : BigInt(source);
}

function renamed(members: object, rename: (key: string) => string): Record<string, unknown> {
  const given = Object.entries(members).filter(([, value]) => value !== undefined);
  return Object.fromEntries(given.map(([key, value]) => [rename(key), value]));
}

/** Options under the core's names. One that is not among `known` is an error, since a misspelt one may be a guard. */
export function toSnakeCase(options: object, known: readonly string[], owner: string): Record<string, unknown> {
  refuseUnknown(options, known, owner);
  // Also those that are inherited, as from a class.
  const members = Object.fromEntries(known.map((key) => [key, (options as Record<string, unknown>)[key]]));
  return renamed(members, (key) => key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`));
}

export function refuseUnknown(options: object, known: readonly string[], owner: string): void {
  const unknown = Object.keys(options).find((key) => !known.includes(key));
  if (unknown) throw new TypeError(`${owner}: "${unknown}" is not one of ${known.join(", ")}`);
}

/** One of the core's structures under JavaScript's names. */
export function toCamelCase<T>(members: object): T {
  return renamed(members, (key) => key.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase())) as T;
}
