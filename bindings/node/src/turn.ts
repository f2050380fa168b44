/** Shares the event loop. A run whose tools never wait would otherwise hold it from start to end. */

const TIME_SLICE_MS = 2;

let began: number | undefined;

/** Whether runs have been stepped for long enough in this turn of the event loop. */
export function isTurnOver(): boolean {
  const now = performance.now();
  if (began === undefined) {
    began = now;
    setImmediate(() => (began = undefined));
  }
  return now - began > TIME_SLICE_MS;
}
