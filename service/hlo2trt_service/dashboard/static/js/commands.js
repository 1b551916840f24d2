// The shell and Python lines that repeat a build. Names and labels in them stay plain text.

const WEIGHTS = "weights.safetensors";

const sampleFiles = (build) => build.samples.map((_, k) => `sample-${k}.npz`);
const isEmpty = (object) => !Object.keys(object).length;

/** Anyone may name a build, so its name must not choose a folder to read from or write to. */
function fileNames(build) {
  const module = build.name.split(/[/\\]/).at(-1).replace(/^\.+/, "") || "module";
  const stem = module.replace(/\.(gz|zst)$/, "").replace(/\.[^.]*$/, "");
  return { module, output: `${stem}.${build.single_engine ? "engine" : "zip"}` };
}

const quoted = (word) => (/^[\w@=:/.-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** JSON, or Python with its own three `words`. Both read JSON's strings. */
export function literal(value, words = {}) {
  const inner = (item) => literal(item, words);
  if (Array.isArray(value)) return `[${value.map(inner).join(", ")}]`;
  if (value && typeof value === "object") {
    return `{${Object.entries(value)
      .map((pair) => pair.map(inner).join(": "))
      .join(", ")}}`;
  }
  return typeof value === "string" ? JSON.stringify(value) : (words[value] ?? String(value));
}

export function curl(build, service, needsKey) {
  const { module, output } = fileNames(build);
  // Within a field, curl itself gives `;` and `,` a meaning unless the name is in double quotes.
  const upload = /^\w[\w.-]*$/.test(module) ? module : `"./${module.replaceAll('"', '\\"')}"`;
  const form = [
    `-F ${quoted(`module=@${upload}`)}`,
    build.weights && `-F weights=@${WEIGHTS}`,
    ...sampleFiles(build).map((file) => `-F samples=@${file}`),
    ...["options", "labels"].map(
      (field) =>
        !isEmpty(build[field]) && `--form-string ${quoted(`${field}=${literal(build[field])}`)}`,
    ),
  ];
  const key = needsKey && '-H "Authorization: Bearer $HLO2TRT_API_KEY"';
  const save = `-o ${quoted(`./${output}`)}`;
  const command = (url, ...rest) =>
    [`curl --fail-with-body ${url}`, key, ...rest].filter(Boolean).join(" \\\n  ");
  if (build.single_engine) return command(quoted(`${service}/v1/engines`), ...form, save);
  const location = "-o /dev/null -w '%header{location}'";
  const submit = command(quoted(`${service}/v1/builds?wait=3600`), ...form, location);
  return `build=$(${submit})\n${command(`${quoted(service)}"$build/bundle"`, save)}`;
}

export function python(build, service, needsKey) {
  const { module, output } = fileNames(build);
  const value = (given) => literal(given, { true: "True", false: "False", null: "None" });
  const given = [
    `Path(${value(module)})`,
    value(output),
    !isEmpty(build.options) && `options=${value(build.options)}`,
    build.weights && `weights=${value(WEIGHTS)}`,
    build.samples.length && `samples=${value(sampleFiles(build))}`,
    !isEmpty(build.labels) && `labels=${value(build.labels)}`,
  ];
  return [
    "from pathlib import Path",
    "import hlo2trt",
    "",
    `client = hlo2trt.Client(${value(service)})${needsKey ? "  # Reads HLO2TRT_API_KEY." : ""}`,
    "client.build(",
    ...given.filter(Boolean).map((argument) => `    ${argument},`),
    ")",
  ].join("\n");
}
