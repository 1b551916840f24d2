// What the browser keeps for this site.

/** What `use` gives; or null if the storage is full, or the browser is set to keep nothing. */
export function ifStorable(use) {
  try {
    return use();
  } catch {
    return null;
  }
}
