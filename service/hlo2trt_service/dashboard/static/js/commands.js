// The shell and Python lines that repeat or run a build. Names and labels in them stay plain text.

const isEmpty = (object) => !Object.keys(object).length;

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

const service = new URL(".", location).href.replace(/\/$/, "");

/** `command` is `verify` or `bench`. */
export const attaching = (command, build) =>
  `hlo2trt ${command} ${build.id} --server ${quoted(service)} --attach`;

/**
 * `files` has the names for each field of the form. The reply goes to a file of its own, which
 * takes the place of `output` only if it is whole. A refusal, curl's exit status 22, is printed.
 * There is no `exit`, which would close the terminal, and no comment, which zsh would try to run.
 */
export function curl(build, { files, output, needsKey }) {
  // Within a field, curl itself gives `;` and `,` a meaning unless the name is in double quotes.
  const upload = (name) => (/^\w[\w.-]*$/.test(name) ? name : `"./${name.replaceAll('"', '\\"')}"`);
  const [whole, part] = ["", ".part"].map((suffix) => quoted(`./${output}${suffix}`));
  const route = quoted(`${service}/v1/${build.single_engine ? "engines" : "bundles"}`);
  const words = [
    // A redirect, as to a proxy's sign-in, would otherwise pass for the result.
    "curl --fail-with-body -L --max-redirs 0",
    route,
    needsKey && '-H "Authorization: Bearer $HLO2TRT_API_KEY"',
    ...Object.entries(files).flatMap(([field, names]) =>
      names.map((name) => `-F ${quoted(`${field}=@${upload(name)}`)}`),
    ),
    ...["options", "labels"].map(
      (field) =>
        !isEmpty(build[field]) && `--form-string ${quoted(`${field}=${literal(build[field])}`)}`,
    ),
    `-o ${part}`,
  ];
  return [
    `${words.filter(Boolean).join(" \\\n  ")} &&`,
    `mv -f ${part} ${whole} ||`,
    `{ [ $? = 22 ] && cat ${part} && echo;`,
    `  rm -f ${part}; false; } >&2`,
  ].join("\n");
}

export function python(build, { files, output, needsKey }) {
  const value = (given) => literal(given, { true: "True", false: "False", null: "None" });
  const oneOrAll = (items) => (items.length > 1 ? `[${items.join(", ")}]` : items[0]);
  const given = [
    oneOrAll(files.module.map((name) => `Path(${value(name)})`)),
    value(output),
    !isEmpty(build.options) && `options=${value(build.options)}`,
    files.weights.length && `weights=${oneOrAll(files.weights.map(value))}`,
    files.samples.length && `samples=${value(files.samples)}`,
    files.calibration.length && `calibration=${value(files.calibration)}`,
    files.scales.length && `scales=${value(files.scales[0])}`,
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
