// `crypto`. Its chance is the run's ChaCha generator, which the host seeds from the operating system.
(function (host, load) {
  "use strict";

  const below = (bound) => Math.floor(host.random() * bound);

  return {
    crypto: {
      randomUUID: () =>
        "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx".replace(/[xy]/g, (c) =>
          (c === "x" ? below(16) : 8 + below(4)).toString(16),
        ),
      subtle: {
        async digest(algorithm, data) {
          const name = `${algorithm?.name ?? algorithm}`.toUpperCase();
          const digest = host.digest(name, load("encoding").bytesOf(data));
          if (digest) return digest.buffer;
          throw new DOMException(
            `${name} is not supported: use SHA-1, SHA-256, SHA-384 or SHA-512`,
            "NotSupportedError",
          );
        },
      },
      getRandomValues(array) {
        if (!ArrayBuffer.isView(array)) throw new TypeError("getRandomValues needs a typed array");
        if (!/int/i.test(array[Symbol.toStringTag])) {
          throw new DOMException("getRandomValues needs a typed array of integers", "TypeMismatchError");
        }
        if (array.byteLength > 65536) throw new DOMException("the array is over 65,536 bytes", "QuotaExceededError");
        const bytes = new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
        for (let index = 0; index < bytes.length; index++) bytes[index] = below(256);
        return array;
      },
    },
  };
});
