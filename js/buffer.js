// Node's `Buffer`, for converting between text, base64, hex and bytes.
(function (host) {
  "use strict";

  const fromCodes = (codes) => {
    let text = "";
    for (let at = 0; at < codes.length; at += 8192) text += String.fromCharCode(...codes.subarray(at, at + 8192));
    return text;
  };
  function toCodes(text, Codes) {
    const codes = new Codes(text.length);
    for (let index = 0; index < text.length; index++) codes[index] = text.charCodeAt(index);
    return new Uint8Array(codes.buffer);
  }

  // Node takes both alphabets, skips other characters, and stops at padding.
  function fromBase64(text) {
    const digits = text
      .split("=", 1)[0]
      .replaceAll("-", "+")
      .replaceAll("_", "/")
      .replace(/[^A-Za-z0-9+/]+/g, "");
    return Uint8Array.fromBase64(digits.length % 4 === 1 ? digits.slice(0, -1) : digits);
  }
  function fromHex(text) {
    const end = text.search(/[^\da-f]/i);
    return Uint8Array.fromHex(text.slice(0, (end < 0 ? text.length : end) & ~1));
  }

  const latin1 = { encode: (text) => toCodes(text, Uint8Array), decode: fromCodes };
  const utf16 = {
    encode: (text) => toCodes(text, Uint16Array),
    decode: (bytes) => fromCodes(new Uint16Array(bytes.slice(0, bytes.length & ~1).buffer)),
  };
  const ENCODINGS = {
    __proto__: null,
    utf8: { encode: host.encodeUtf8, decode: (bytes) => host.decodeUtf8(bytes, false) },
    base64: { encode: fromBase64, decode: (bytes) => bytes.toBase64() },
    base64url: { encode: fromBase64, decode: (bytes) => bytes.toBase64({ alphabet: "base64url", omitPadding: true }) },
    hex: { encode: fromHex, decode: (bytes) => bytes.toHex() },
    ascii: { encode: latin1.encode, decode: (bytes) => fromCodes(bytes.map((byte) => byte & 127)) },
    latin1,
    binary: latin1,
    utf16le: utf16,
    ucs2: utf16,
  };
  const find = (name) => ENCODINGS[`${name}`.toLowerCase().replace(/^(utf|ucs)-/, "$1")];
  function codec(name) {
    const found = find(name || "utf8");
    if (!found) throw new TypeError(`Unknown encoding: ${name}`);
    return found;
  }

  const view = (bytes, start, end) => new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.length).subarray(start, end);
  const own = (bytes) => new Buffer(bytes.buffer, bytes.byteOffset, bytes.length);
  function bytesOf(value, encoding) {
    if (typeof value === "string") return codec(encoding).encode(value);
    if (value instanceof Uint8Array) return view(value);
    if (typeof value === "number") return Uint8Array.of(value);
    throw new TypeError("the value must be a string, a number, a Buffer or a Uint8Array");
  }
  function search(method, bytes, value, start, encoding) {
    if (typeof start === "string") [start, encoding] = [undefined, start];
    return fromCodes(view(bytes))[method](
      fromCodes(bytesOf(value, encoding)),
      start < 0 ? bytes.length + start : start,
    );
  }

  class Buffer extends Uint8Array {
    static from(value, encodingOrOffset, length) {
      if (typeof value === "string") return own(bytesOf(value, encodingOrOffset));
      if (value instanceof ArrayBuffer) return new Buffer(value, encodingOrOffset, length);
      const items = value?.type === "Buffer" ? value.data : value;
      if (typeof items?.length === "number" && typeof items === "object") return own(Uint8Array.from(items));
      throw new TypeError("Buffer.from needs a string, an array, an ArrayBuffer or a typed array");
    }

    static alloc(size, fill = 0, encoding = undefined) {
      return new Buffer(size).fill(fill, encoding);
    }

    static allocUnsafe(size) {
      return new Buffer(size);
    }

    static concat(list, length = list.reduce((sum, part) => sum + part.length, 0)) {
      const whole = new Buffer(length);
      let at = 0;
      for (const part of list) {
        if (!(part instanceof Uint8Array)) throw new TypeError("Buffer.concat needs a list of Buffers");
        at += own(part).copy(whole, at);
      }
      return whole;
    }

    static byteLength(value, encoding) {
      return value?.byteLength ?? bytesOf(value, encoding).length;
    }

    static compare(a, b) {
      const [left, right] = [fromCodes(view(a)), fromCodes(view(b))];
      return (left > right) - (left < right);
    }

    static isBuffer(value) {
      return value instanceof Buffer;
    }

    static isEncoding(name) {
      return find(name) !== undefined;
    }

    toString(encoding, start = 0, end = this.length) {
      return codec(encoding).decode(view(this, Math.max(start, 0), Math.max(end, 0)));
    }

    toJSON() {
      return { type: "Buffer", data: Array.from(this) };
    }

    slice(start, end) {
      return this.subarray(start, end);
    }

    compare(other) {
      return Buffer.compare(this, other);
    }

    equals(other) {
      return this.compare(other) === 0;
    }

    copy(target, at = 0, start = 0, end = this.length) {
      const part = view(this, start, Math.min(end, start + Math.max(target.length - at, 0)));
      if (part.length) target.set(part, at);
      return part.length;
    }

    fill(value, ...rest) {
      const [start = 0, end = this.length] = rest.filter((item) => typeof item === "number");
      const encoding = rest.find((item) => typeof item === "string");
      const pattern = bytesOf(value, encoding);
      if (pattern.length < 2) return super.fill(pattern[0] ?? 0, start, end);
      for (let at = start; at < end; at++) this[at] = pattern[(at - start) % pattern.length];
      return this;
    }

    indexOf(value, start, encoding) {
      return search("indexOf", this, value, start, encoding);
    }

    lastIndexOf(value, start, encoding) {
      return search("lastIndexOf", this, value, start, encoding);
    }

    includes(value, start, encoding) {
      return this.indexOf(value, start, encoding) >= 0;
    }
  }

  // `readUInt32BE` and the like.
  const NUMBERS = { Float: "Float32", Double: "Float64", BigInt64: "BigInt64", BigUInt64: "BigUint64" };
  for (const bits of [8, 16, 32])
    Object.assign(NUMBERS, { [`Int${bits}`]: `Int${bits}`, [`UInt${bits}`]: `Uint${bits}` });
  for (const [name, type] of Object.entries(NUMBERS)) {
    for (const order of name.endsWith("8") ? [""] : ["BE", "LE"]) {
      Object.defineProperty(Buffer.prototype, `read${name}${order}`, {
        value(at = 0) {
          return new DataView(this.buffer, this.byteOffset, this.length)[`get${type}`](at, order === "LE");
        },
      });
    }
  }

  return { Buffer };
});
