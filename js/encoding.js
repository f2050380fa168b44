// `TextEncoder` and `TextDecoder`, for UTF-8.
(function (host) {
  "use strict";

  class TextEncoder {
    get encoding() {
      return "utf-8";
    }

    encode(text = "") {
      return host.encodeUtf8(`${text}`);
    }

    encodeInto(text, target) {
      const bytes = this.encode(text);
      let written = Math.min(bytes.length, target.length);
      while (written < bytes.length && isContinuation(bytes[written])) written--;
      target.set(bytes.subarray(0, written));
      return { read: host.decodeUtf8(bytes.subarray(0, written), false).length, written };
    }

    get [Symbol.toStringTag]() {
      return "TextEncoder";
    }
  }

  const isContinuation = (byte) => (byte & 0xc0) === 0x80;

  // How many bytes at the end start a character without finishing it.
  function unfinished(bytes) {
    for (let count = 1; count <= Math.min(3, bytes.length); count++) {
      const byte = bytes[bytes.length - count];
      if (isContinuation(byte)) continue;
      const needed = byte > 0xf4 ? 0 : byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : byte >= 0xc2 ? 2 : 0;
      return needed > count ? count : 0;
    }
    return 0;
  }

  function bytesOf(input) {
    if (ArrayBuffer.isView(input)) return new Uint8Array(input.buffer, input.byteOffset, input.byteLength);
    if (input instanceof ArrayBuffer) return new Uint8Array(input);
    throw new TypeError("the data must be an ArrayBuffer or a typed array. For text: new TextEncoder().encode(text)");
  }

  class TextDecoder {
    #fatal;
    #ignoreBOM;
    #held = [];
    #started = false;

    constructor(label = "utf-8", options = undefined) {
      if (!["utf-8", "utf8", "unicode-1-1-utf-8"].includes(`${label}`.trim().toLowerCase())) {
        throw new RangeError(`the encoding "${label}" is not supported: only utf-8 is`);
      }
      this.#fatal = !!options?.fatal;
      this.#ignoreBOM = !!options?.ignoreBOM;
    }

    get encoding() {
      return "utf-8";
    }

    get fatal() {
      return this.#fatal;
    }

    get ignoreBOM() {
      return this.#ignoreBOM;
    }

    decode(input = new Uint8Array(), options = undefined) {
      let bytes = bytesOf(input);
      if (this.#held.length) {
        const joined = new Uint8Array(this.#held.length + bytes.length);
        joined.set(this.#held);
        joined.set(bytes, this.#held.length);
        bytes = joined;
      }
      const end = bytes.length - (options?.stream ? unfinished(bytes) : 0);
      this.#held = bytes.slice(end);
      const text = host.decodeUtf8(bytes.subarray(0, end), this.#fatal);
      if (text === undefined) throw new TypeError("the data is not valid utf-8");
      const hasBOM = !this.#started && !this.#ignoreBOM && text[0] === "\ufeff";
      this.#started = !!options?.stream && (this.#started || text !== "");
      return hasBOM ? text.slice(1) : text;
    }

    get [Symbol.toStringTag]() {
      return "TextDecoder";
    }
  }

  return { TextEncoder, TextDecoder, bytesOf };
});
