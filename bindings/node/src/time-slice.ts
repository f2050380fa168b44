/** Shares the event loop. A run whose tools never wait would otherwise hold it from start to end. */

const TIME_SLICE_MS = 2;

// A test's fake timers, which come and go, must not swallow one of ours.
export const { setImmediate: nextIteration } = globalThis;

let began: number | undefined;

/** Whether runs have been stepped for long enough in this iteration of the event loop. */
export function isTimeSliceOver(): boolean {
  const now = performance.now();
  if (began === undefined) {
    began = now;
    nextIteration(() => (began = undefined));
  }
  return now - began > TIME_SLICE_MS;
}
