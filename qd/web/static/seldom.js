// For what is too large, and changes too slowly, to be read every second.

const REST_MS = 5000;

/** Wraps `read`, so that it gives its last result again until that is some seconds old. */
export function seldom(read) {
  let result, readAt;
  return async (signal) => {
    if (!result || performance.now() - readAt >= REST_MS) {
      result = await read(signal);
      readAt = performance.now();
    }
    return result;
  };
}
