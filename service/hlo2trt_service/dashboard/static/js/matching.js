// What the text typed into a filter matches: words anywhere, and source lines exactly.

// `line 20`, `lines 20-25`, `model.py:20`, `:20` or `model.py:20:7`.
const PLACE = /(?<!\S)(?:lines?[\s:=#]*|(\S*?):\s*)(\d+)(?:\s*[-–]\s*(\d*)|:(\d*))?[:,.]?(?!\S)/g;

/**
 * A test of an item's text and its place, `{ file, line, column }`. It must have every word, and
 * stand at one of the places that are named.
 */
export function matcher(typed) {
  const query = typed.toLowerCase();
  const places = [...query.matchAll(PLACE)].map(placeTest);
  const words = query.replace(PLACE, " ").split(/\s+/).map(wordTest);
  return (text, place = {}) => {
    const file = (place.file ?? "").toLowerCase().replaceAll("\\", "/");
    const item = { ...place, file, text: text.toLowerCase() };
    const holds = (test) => test(item);
    return words.every(holds) && (!places.length || places.some(holds));
  };
}

function placeTest([whole, name, first, last, column]) {
  const path = (name ?? "").replaceAll("\\", "/");
  const isFile = (file) => !path || endsIn(file, path) || endsIn(file.replace(/\.\w+$/, ""), path);
  return (item) =>
    (item.line >= Number(first) &&
      item.line <= Number(last || first) &&
      (!column || item.column === Number(column)) &&
      isFile(item.file)) ||
    (Boolean(name) && item.text.includes(whole)); // A name may have a colon, as `tmp:3` does.
}

/** `model.py` is not the end of `my_model.py`. */
const endsIn = (file, path) =>
  file.endsWith(path) && /(^|[/\s])$/.test(file.slice(0, file.length - path.length));

function wordTest(word) {
  // The list should not go empty halfway through typing `line 20` or `model.py:20`.
  const isUnfinished = /^lines?:?$/.test(word);
  const inFile = word.replace(/:$/, "").replaceAll("\\", "/");
  return ({ text, file, line }) =>
    text.includes(word) ||
    (/^\d+$/.test(word) ? line === Number(word) : file.includes(inFile)) ||
    (isUnfinished && line > 0);
}
