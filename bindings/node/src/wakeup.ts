/**
 * Wakes the event loop when a native run or stream is worth polling again, through one socket for each thread. A
 * thread-safe function would do the same, but can crash Node when its worker thread ends.
 */

import { AsyncResource } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import { createServer, Socket, type Server } from "node:net";
import { addon, type Stream, type WakeupSocket, type WakeupSource } from "./native.js";

interface Connection {
  writer: WakeupSocket;
  reader: Socket | Server;
}

const listeners = new Map<number, () => void>();
// The socket must not keep the first caller's context for ever.
const moduleContext = new AsyncResource("toolscript");
let connection: Connection | undefined;
let lastToken = 0;
/** How many listeners keep the process alive. */
let references = 0;

function connect(): Connection {
  const dispatch = () => {
    for (const token of connection?.writer.take() ?? []) listeners.get(token)?.();
  };
  if (process.platform === "win32") {
    // Node cannot adopt a socket there.
    const pipe = String.raw`\\.\pipe\toolscript-` + randomUUID();
    const server = createServer((socket) => socket.unref().on("data", dispatch));
    const reader = server.listen({ path: pipe, exclusive: true }).unref();
    return { writer: new addon.WakeSocket(pipe), reader };
  }
  const writer = new addon.WakeSocket();
  const reader = new Socket({ fd: writer.descriptor, readable: true, writable: false }).unref();
  return { writer, reader: reader.on("data", dispatch) };
}

/** Calls `onWakeup` whenever `source` is worth polling again, until the returned function is called. */
export function listen(source: WakeupSource, onWakeup: () => void, keepsProcessAlive: boolean): () => void {
  connection ??= moduleContext.runInAsyncScope(connect);
  const { writer, reader } = connection;
  // A token is a u32 in the addon.
  lastToken = (lastToken + 1) >>> 0;
  const token = lastToken;
  listeners.set(token, onWakeup);
  if (keepsProcessAlive) {
    references += 1;
    reader.ref();
  }
  source.connect(writer, token);
  return () => {
    const wasListening = listeners.delete(token);
    if (!wasListening || !keepsProcessAlive) return;
    references -= 1;
    if (references === 0) reader.unref();
  };
}

/** A stream's next value, or `undefined` at its end. */
export async function nextValue<T>(stream: Stream, keepsProcessAlive: boolean): Promise<T | undefined> {
  let json;
  while ((json = stream.poll()) === null) {
    const { promise, resolve } = Promise.withResolvers<void>();
    await promise.finally(listen(stream, resolve, keepsProcessAlive));
  }
  return json ? JSON.parse(json) : undefined;
}
