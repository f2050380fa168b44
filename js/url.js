// `URL` and `URLSearchParams`. Parsing and encoding are native.
(function (host) {
  "use strict";

  const text = (value) => `${value}`.toWellFormed();
  const parseQuery = (query) => host.parseQuery(query.startsWith("?") ? query.slice(1) : query);
  // Set by the class below, to tie a URL to its `searchParams`.
  let attach;

  class URLSearchParams {
    #pairs = [];
    #changed;

    static {
      attach = (params, search, changed) => {
        params.#pairs = parseQuery(search);
        params.#changed = changed;
        return params;
      };
    }

    constructor(init = "") {
      if (typeof init !== "object" || init === null) {
        this.#pairs = parseQuery(text(init));
        return;
      }
      for (const pair of Symbol.iterator in init ? init : Object.entries(init)) {
        const parts = typeof pair === "string" ? [] : [...pair];
        if (parts.length !== 2) throw new TypeError("each query pair must be a [name, value] pair");
        this.append(parts[0], parts[1]);
      }
    }

    #keep(test) {
      this.#pairs = this.#pairs.filter(test);
      this.#changed?.();
    }

    #matcher(name, value) {
      return (pair) => pair[0] === text(name) && (value === undefined || pair[1] === text(value));
    }

    get size() {
      return this.#pairs.length;
    }

    append(name, value) {
      if (arguments.length < 2) throw new TypeError("append needs a name and a value");
      this.#pairs.push([text(name), text(value)]);
      this.#changed?.();
    }

    delete(name, value) {
      const matches = this.#matcher(name, value);
      this.#keep((pair) => !matches(pair));
    }

    get(name) {
      return this.#pairs.find(this.#matcher(name))?.[1] ?? null;
    }

    getAll(name) {
      return this.#pairs.filter(this.#matcher(name)).map((pair) => pair[1]);
    }

    has(name, value) {
      return this.#pairs.some(this.#matcher(name, value));
    }

    set(name, value) {
      if (arguments.length < 2) throw new TypeError("set needs a name and a value");
      const first = this.#pairs.find(this.#matcher(name));
      if (!first) return this.append(name, value);
      first[1] = text(value);
      this.#keep((pair) => pair === first || pair[0] !== first[0]);
    }

    sort() {
      this.#pairs.sort(([a], [b]) => (a < b ? -1 : a > b ? 1 : 0));
      this.#changed?.();
    }

    forEach(callback, self) {
      for (const [name, value] of this) callback.call(self, value, name, this);
    }

    *entries() {
      for (let index = 0; index < this.#pairs.length; index++) yield [...this.#pairs[index]];
    }

    *keys() {
      for (const [name] of this) yield name;
    }

    *values() {
      for (const [, value] of this) yield value;
    }

    [Symbol.iterator]() {
      return this.entries();
    }

    toString() {
      return this.#pairs.map(([name, value]) => `${host.encodeQuery(name)}=${host.encodeQuery(value)}`).join("&");
    }

    get [Symbol.toStringTag]() {
      return "URLSearchParams";
    }
  }

  const parse = (url, base) => host.url(text(url), base === undefined ? base : text(base));

  class URL {
    #parts;
    #params;
    // The parameters have changed, and the query is rebuilt when it is next read.
    #stale = false;

    static {
      const settable = ["protocol", "username", "password", "host", "hostname", "port", "pathname", "search", "hash"];
      for (const part of ["href", "origin", ...settable]) {
        Object.defineProperty(this.prototype, part, {
          enumerable: true,
          configurable: true,
          get() {
            return this.#current()[part];
          },
          set(value) {
            const { href } = this.#current();
            this.#parts = part === "href" ? new URL(value).#parts : host.url(href, undefined, part, text(value));
            if (this.#params) this.#attach();
          },
        });
      }
    }

    static canParse(url, base) {
      return parse(url, base) !== undefined;
    }

    static parse(url, base) {
      return URL.canParse(url, base) ? new URL(url, base) : null;
    }

    constructor(url, base) {
      this.#parts = parse(url, base);
      if (!this.#parts) throw Object.assign(new TypeError("Invalid URL"), { code: "ERR_INVALID_URL", input: `${url}` });
    }

    #current() {
      if (this.#stale) this.#parts = host.url(this.#parts.href, undefined, "search", `${this.#params}`);
      this.#stale = false;
      return this.#parts;
    }

    #attach() {
      return attach((this.#params ??= new URLSearchParams()), this.#parts.search, () => (this.#stale = true));
    }

    get searchParams() {
      return this.#params ?? this.#attach();
    }

    toString() {
      return this.href;
    }

    toJSON() {
      return this.href;
    }

    get [Symbol.toStringTag]() {
      return "URL";
    }
  }

  return { URL, URLSearchParams };
});
