// The files that a build was sent, by the names that they had.

/** Anyone may name a file, so its name must not choose a folder to read from or write to. */
const bare = (name = "") => name.split(/[/\\]/).at(-1).replace(/^\.+/, "");

export const stemOf = (build) =>
  (bare(build.name) || "module").replace(/\.(gz|zst)$/, "").replace(/\.[^.]*$/, "");

/**
 * By the field of a form, its files as `{ name, isReal }`. A name stands in where the service was
 * never told one, or where two different files had the same.
 */
export function uploadsOf(build) {
  const told = (sha256) => ({ sha256, name: build.file_names?.[sha256] });
  const weights = [build.weights ?? [], build.more_weights ?? []].flat();
  const holders = new Map();

  function named({ name: given, sha256 }, standIn) {
    const wanted = bare(given) || standIn;
    let name = wanted;
    for (let k = 2; (holders.get(name) ?? sha256) !== sha256; k++) {
      name = wanted.replace(/(\.[^.]*)?$/, `-${k}$1`);
    }
    holders.set(name, sha256);
    return { name, isReal: name === bare(given) };
  }

  const modules = [{ name: build.name, sha256: build.module }, ...(build.more_modules ?? [])];
  const shard = (k) => (weights.length > 1 ? `-${k}` : "");
  return {
    module: modules.map((each) => named(each, "module")),
    weights: weights.map((each, k) => named(told(each), `weights${shard(k)}.safetensors`)),
    samples: build.samples.map((each, k) => named(told(each), `sample-${k}.npz`)),
    calibration: (build.calibration ?? []).map((each, k) => named(each, `calibration-${k}.npz`)),
    scales: build.scales ? [named(told(build.scales), `${stemOf(build)}.scales.json`)] : [],
  };
}
