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
    const wanted = fromCodes(bytesOf(value, encoding));
    const from = start < 0 ? bytes.length + start : start;
    if (from < 0 && wanted && method === "lastIndexOf") return -1;
    return fromCodes(view(bytes))[method](wanted, from);
  }
  function checkRange(name, value, least, most) {
    if (value < least || value > most) throw new RangeError(`the ${name} must be from ${least} to ${most}: ${value}`);
  }

  class Buffer extends Uint8Array {
    constructor(value, encodingOrOffset, length) {
      super(typeof value === "string" ? bytesOf(value, encodingOrOffset) : value, encodingOrOffset, length);
    }

    static from(value, encodingOrOffset, length) {
      if (value instanceof String) value = value.valueOf();
      // `map` passes an index there.
      const encoding = typeof encodingOrOffset === "string" ? encodingOrOffset : undefined;
      if (typeof value === "string") return own(bytesOf(value, encoding));
      if (value instanceof ArrayBuffer) return new Buffer(value, encodingOrOffset, length);
      const items = value?.type === "Buffer" ? value.data : value;
      if (typeof items?.length === "number" && typeof items === "object") return own(Uint8Array.from(items));
      throw new TypeError("Buffer.from needs a string, an array, an ArrayBuffer or a typed array");
    }

    static alloc(size, fill = 0, encoding = undefined) {
      return Buffer.allocUnsafe(size).fill(fill, encoding);
    }

    static allocUnsafe(size) {
      if (typeof size !== "number") throw new TypeError("the size must be a number");
      return new Buffer(size);
    }

    static concat(list, length = list.reduce((sum, part) => sum + part.length, 0)) {
      const whole = Buffer.allocUnsafe(length);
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

    toLocaleString(encoding, start, end) {
      return this.toString(encoding, start, end);
    }

    write(text, ...rest) {
      const [at = 0, length = this.length] = rest.filter((item) => typeof item !== "string");
      const chosen = codec(rest.find((item) => typeof item === "string"));
      if (typeof text !== "string") throw new TypeError("write needs a string");
      checkRange("offset", at, 0, this.length);
      checkRange("length", length, 0, this.length);
      const bytes = chosen.encode(text);
      let count = Math.min(bytes.length, length, this.length - at);
      // No part of a character is written.
      if (chosen === utf16) count &= ~1;
      if (chosen === ENCODINGS.utf8) while ((bytes[count] & 0xc0) === 0x80) count--;
      this.set(bytes.subarray(0, count), at);
      return count;
    }

    toJSON() {
      return { type: "Buffer", data: Array.from(this) };
    }

    slice(start, end) {
      return this.subarray(start, end);
    }

    compare(other, otherStart, otherEnd, start, end) {
      return Buffer.compare(view(this, start, end), view(other, otherStart, otherEnd));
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
      // Without a start, Node ignores the end.
      const [start = 0, end = this.length] =
        typeof rest[0] === "number" ? rest.filter((item) => typeof item === "number") : [];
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

  // `readUInt32BE`, `writeDoubleLE` and the like.
  function defineMethod(name, value) {
    for (const spelling of [name, name.replace("UInt", "Uint")]) {
      Object.defineProperty(Buffer.prototype, spelling, { value, writable: true, configurable: true });
    }
  }
  function field(bytes, at, size) {
    if (typeof size !== "number") throw new TypeError("the byte length must be a number");
    checkRange("offset", at, 0, bytes.length - size);
    return new DataView(bytes.buffer, bytes.byteOffset + at, size);
  }

  // With no `fixedSize`, the methods take the size as their last argument.
  function defineInteger(name, fixedSize, isLittle) {
    const isSigned = !name.includes("UInt");
    const place = (size, index) => (isLittle ? index : size - 1 - index);
    defineMethod(`read${name}`, function (at = 0, givenSize = undefined) {
      const size = fixedSize ?? givenSize;
      const bytes = field(this, at, size);
      let value = 0n;
      for (let index = size - 1; index >= 0; index--)
        value = (value << 8n) | BigInt(bytes.getUint8(place(size, index)));
      if (isSigned) value = BigInt.asIntN(8 * size, value);
      return fixedSize === 8 ? value : Number(value);
    });
    defineMethod(`write${name}`, function (value, at = 0, givenSize = undefined) {
      const size = fixedSize ?? givenSize;
      const bytes = field(this, at, size);
      const limit = 1n << BigInt(8 * size - isSigned);
      checkRange("value", value, isSigned ? -limit : 0, limit - 1n);
      let rest = fixedSize === 8 ? value : BigInt(Math.trunc(value) || 0);
      for (let index = 0; index < size; index++, rest >>= 8n) bytes.setUint8(place(size, index), Number(rest & 255n));
      return at + size;
    });
  }
  function defineFloat(name, size, isLittle) {
    defineMethod(`read${name}`, function (at = 0) {
      return field(this, at, size)[`getFloat${8 * size}`](0, isLittle);
    });
    defineMethod(`write${name}`, function (value, at = 0) {
      field(this, at, size)[`setFloat${8 * size}`](0, value, isLittle);
      return at + size;
    });
  }

  for (const kind of ["Int", "UInt"]) defineInteger(`${kind}8`, 1, true);
  for (const order of ["BE", "LE"]) {
    const isLittle = order === "LE";
    for (const kind of ["Int", "UInt"]) {
      defineInteger(`${kind}${order}`, undefined, isLittle);
      defineInteger(`${kind}16${order}`, 2, isLittle);
      defineInteger(`${kind}32${order}`, 4, isLittle);
      defineInteger(`Big${kind}64${order}`, 8, isLittle);
    }
    defineFloat(`Float${order}`, 4, isLittle);
    defineFloat(`Double${order}`, 8, isLittle);
  }
  for (const size of [2, 4, 8]) {
    defineMethod(`swap${8 * size}`, function () {
      if (this.length % size) throw new RangeError(`the length must be a multiple of ${size}`);
      for (let at = 0; at < this.length; at += size) view(this, at, at + size).reverse();
      return this;
    });
  }

  return { Buffer };
});
