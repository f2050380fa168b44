/**
 * The socket on which native code says that there is news. Each thread has one. A thread-safe function would do the
 * same, but can crash Node when its worker thread ends.
 */

import { AsyncResource } from "node:async_hooks";
import { Socket } from "node:net";
import { addon, type Door, type Rings, type Stream } from "./native.js";

const listeners = new Map<number, () => void>();
// The socket must not keep the first caller's context for ever.
const moduleContext = new AsyncResource("toolscript");
let opened: { door: Door; socket: Socket } | undefined;
let lastTicket = 0;
let holders = 0;

function open(): { door: Door; socket: Socket } {
  const door = new addon.Door();
  const socket = new Socket({ fd: door.descriptor, readable: true, writable: false }).unref();
  socket.on("data", () => {
    for (const ticket of door.take()) listeners.get(ticket)?.();
  });
  return { door, socket };
}

/** Calls `onRing` whenever `source` is worth polling again, until the returned function is called. */
export function listen(source: Rings, onRing: () => void, keepsProcessAlive: boolean): () => void {
  const { door, socket } = (opened ??= moduleContext.runInAsyncScope(open));
  const ticket = (lastTicket = (lastTicket + 1) >>> 0);
  listeners.set(ticket, onRing);
  if (keepsProcessAlive && holders++ === 0) socket.ref();
  source.connect(door, ticket);
  return () => {
    if (listeners.delete(ticket) && keepsProcessAlive && --holders === 0) socket.unref();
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
