/** A paused script is kept in the messages, which may pass through a browser. There it can be neither read nor changed. */

import { createCipheriv, createDecipheriv, hkdfSync, randomBytes } from "node:crypto";

const CIPHER = "aes-256-gcm";
const IV_BYTES = 12;
const TAG_BYTES = 16;
const PROCESS_SECRET = randomBytes(32);

export class PauseCipher {
  readonly #secret: string | Uint8Array;
  readonly #conversation: string;

  /** What is encrypted in one named conversation cannot be decrypted in another. */
  constructor(secret: string | Uint8Array | undefined, conversation = "") {
    this.#conversation = conversation;
    if (secret?.length === 0) throw new TypeError("codeMode: the secret is empty");
    this.#secret = secret ?? (process.env.TOOLSCRIPT_SECRET || PROCESS_SECRET);
  }

  get #key(): Buffer {
    return Buffer.from(hkdfSync("sha256", this.#secret, this.#conversation, "toolscript pause 1", 32));
  }

  /** The result can be decrypted only with the same `id`. */
  encrypt(value: unknown, id: string): string {
    const iv = randomBytes(IV_BYTES);
    const cipher = createCipheriv(CIPHER, this.#key, iv).setAAD(Buffer.from(id));
    const data = Buffer.concat([cipher.update(JSON.stringify(value)), cipher.final()]);
    return Buffer.concat([iv, cipher.getAuthTag(), data]).toString("base64");
  }

  decrypt<T>(encrypted: string, id: string): T {
    try {
      const bytes = Buffer.from(encrypted, "base64");
      const decipher = createDecipheriv(CIPHER, this.#key, bytes.subarray(0, IV_BYTES), { authTagLength: TAG_BYTES });
      decipher.setAAD(Buffer.from(id)).setAuthTag(bytes.subarray(IV_BYTES, IV_BYTES + TAG_BYTES));
      const data = decipher.update(bytes.subarray(IV_BYTES + TAG_BYTES));
      return JSON.parse(Buffer.concat([data, decipher.final()]).toString());
    } catch (cause) {
      const remedy = "To resume in another process, give both the same `secret` or TOOLSCRIPT_SECRET.";
      throw new Error(
        `the paused script ${id} was changed, or encrypted with another secret or conversation. ${remedy}`,
        {
          cause,
        },
      );
    }
  }
}
