/** Shares the event loop. A run whose tools never wait would otherwise hold it from start to end. */

const TIME_SLICE_MS = 2;

// A test's fake timers, which come and go, must not swallow one of ours.
export const { setImmediate: nextTurn } = globalThis;

let began: number | undefined;

/** Whether runs have been stepped for long enough in this turn of the event loop. */
export function isTurnOver(): boolean {
  const now = performance.now();
  if (began === undefined) {
    began = now;
    nextTurn(() => (began = undefined));
  }
  return now - began > TIME_SLICE_MS;
}
