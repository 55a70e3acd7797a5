// The browser's storage. One that blocks third-party cookies gives none to the frame in a notebook.

/**
 * @param {() => Storage} open
 * @returns {Pick<Storage, "getItem" | "setItem" | "removeItem">}
 */
function orInMemory(open) {
  try {
    return open();
  } catch {
    const kept = new Map();
    return {
      getItem: (key) => kept.get(key) ?? null,
      setItem: (key, value) => kept.set(key, value),
      removeItem: (key) => kept.delete(key),
    };
  }
}

export const lasting = orInMemory(() => localStorage);
export const ofThisTab = orInMemory(() => sessionStorage);
