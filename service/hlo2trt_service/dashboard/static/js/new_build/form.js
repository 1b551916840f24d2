// The form's one model: a draft, what the service has said of it, and what the user is waiting for.
// Views change it through its methods, and are drawn from it again at each "change".

import { newKey, problemOf, send } from "../api.js";
import { literal } from "../commands.js";
import { account } from "../session.js";
import { adopt, keyed } from "./bounds.js";
import { entryOf, passOn, recordOf, save } from "./draft.js";
import { textsFor } from "./options.js";
import { derive } from "./requests.js";
import { Uploads, markIfChanged, markMissing } from "./uploads.js";

const PATHS = { signature: "v1/signatures", plan: "v1/plans", build: "v1/builds" };
const SUBMISSION_SECONDS = 60;

/** It also says "progress" of an upload, "read", "refused" if faults stop a request, and "replied". */
export class Form extends EventTarget {
  inputs = null;
  /** The last request for the signature, and the last for a plan or a build. See `#ask`. */
  reading = null;
  reply = null;
  /** "plan" or "build", from the press of its button until the request can be sent. */
  wish = null;
  /** The last wish. Omissions are pointed out only once there has been one. */
  wasTried = null;
  /** Of a long list of inputs. */
  search = "";
  showsEveryRow = false;
  /** The role of the field that a file is being dragged to. */
  over = null;
  uploads = new Uploads(
    () => this.#say("progress"),
    () => this.settle(),
  );
  #isResending = false;
  #isClosed = false;

  constructor(id, draft, fields) {
    super();
    Object.assign(this, { id, draft, fields });
    this.edit();
  }

  #say(type) {
    this.dispatchEvent(new Event(type));
  }

  /** Makes a change that can wait, such as a keystroke. */
  edit(change) {
    change?.(this.draft);
    if (!this.#isClosed) save(this.id, this.draft);
    this.derived = derive(this.draft, this.fields, this.inputs);
    this.#say("change");
  }

  /** Makes a change, and starts whatever is then due: uploads, a reading, and the user's wish. */
  settle(change) {
    if (this.#isClosed) return;
    this.edit(change);
    if (account.signedOut) return;
    const { files, canBeRead } = this.derived;
    this.uploads.keepTo(files);
    if (!canBeRead) this.reading?.stop.abort();
    else if (!this.isCurrent(this.reading)) this.#ask("signature");
    if (this.wish && !this.uploads.progress && !this.reading?.isPending) this.#grant();
    this.#say("change");
  }

  /** Whether the form would send the same now. */
  matches({ kind, body }) {
    return body === literal(this.derived.bodies[kind]);
  }

  isCurrent(request) {
    return Boolean(request) && !request.stop.signal.aborted && this.matches(request);
  }

  /** `chosen` are Files, which take the place of the files that `replaces` picks. */
  addFiles(role, chosen, replaces, suggests) {
    const fresh = chosen.map((disk) => ({ ...recordOf(disk), suggests }));
    this.settle((draft) => {
      const before = draft.files[role];
      const gone = before.filter(replaces);
      const at = gone.length ? before.indexOf(gone[0]) : before.length;
      draft.files[role] = before.filter((file) => !gone.includes(file)).toSpliced(at, 0, ...fresh);
      if (gone.length) this.wish = null; // It was for other files.
      if (role !== "module") return;
      this.reading?.stop.abort();
      this.inputs = this.reading = this.wasTried = this.wish = null;
      if (gone.length !== 1 || fresh.length !== 1) return;
      for (const kept of [draft.names, draft.ranges]) passOn(kept, gone[0], fresh[0]);
    });
  }

  /** Whether any file has changed on disk, which its `fault` then says. */
  async checkDisk() {
    const changed = await Promise.all(this.derived.files.map(markIfChanged));
    if (changed.includes(true)) this.settle();
  }

  async readAgain() {
    await this.checkDisk();
    this.reading?.stop.abort();
    this.settle(() => this.#retryUploads());
  }

  #retryUploads() {
    for (const file of this.derived.files) if (file.disk) delete file.fault;
  }

  /** Asks for a "plan" or a "build" as soon as the files are uploaded and the module is read. */
  async request(kind) {
    if (this.reply?.isPending && this.reply.kind === "build") return;
    await this.checkDisk();
    if (this.reading?.problem) this.reading.stop.abort();
    this.wish = this.wasTried = kind;
    this.settle(() => this.#retryUploads());
  }

  cancel() {
    this.wish = this.wasTried = null;
    this.uploads.cancel();
    for (const request of [this.reading, this.reply]) if (request?.isPending) request.stop.abort();
    this.edit();
  }

  close() {
    this.#isClosed = true;
    this.cancel();
  }

  #grant() {
    const [kind, { hasFaults, lacksCalibration }] = [this.wish, this.derived];
    this.wish = null;
    const isRead = this.isCurrent(this.reading) && this.reading.answer;
    if (!isRead || hasFaults || (kind === "build" && lacksCalibration)) {
      this.#say("change");
      this.#say("refused");
    } else if (!this.reply?.isPending || !this.isCurrent(this.reply) || this.reply.kind !== kind) {
      this.#ask(kind);
    }
  }

  /** A request has its `kind` and `body`, and ends with an `answer` or a `problem`. */
  async #ask(kind) {
    const slot = kind === "signature" ? "reading" : "reply";
    const [last, body] = [this[slot], literal(this.derived.bodies[kind])];
    // A build whose reply was lost must not be made twice.
    const key = last?.body === body && last.problem ? last.key : newKey();
    const stop = new AbortController();
    const request = { kind, body, key, stop, isPending: true };
    stop.signal.onabort = () => (request.isPending = false);
    last?.stop.abort();
    this[slot] = request;
    const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
    const seconds = kind === "build" ? SUBMISSION_SECONDS : Infinity; // The others have Cancel.
    try {
      request.answer = await send("POST", PATHS[kind], {
        body,
        headers,
        seconds,
        signal: stop.signal,
      });
    } catch (error) {
      if (stop.signal.aborted) return;
      request.problem = problemOf(error);
    }
    if (request.problem?.code === "unauthorized") return this.#putOff(request);
    const isEvicted = request.problem?.code === "blob_missing";
    this.#isResending = isEvicted && !this.#isResending; // Once: the store may be too small.
    if (this.#isResending) return this.#resend(request);
    request.isPending = false;
    const isFirstReading = kind === "signature" && !this.inputs;
    this.settle(() => kind === "signature" && request.answer && this.#take(request.answer));
    if (isFirstReading) this.#say("read");
    if (kind !== "signature") this.#say("replied");
  }

  async #resend(request) {
    delete request.problem;
    await markMissing(this.derived.files, request.stop.signal);
    if (!request.stop.signal.aborted) this.#putOff(request);
  }

  /** It is asked again as soon as it can be. */
  #putOff(request) {
    delete request.problem;
    request.stop.abort();
    if (request.kind !== "signature") this.wish = request.kind;
    this.settle();
  }

  #take({ inputs }) {
    const { draft, derived } = this;
    this.inputs = keyed(inputs, entryOf(draft.files.module[0]));
    if (!draft.holdsBounds || Object.values(derived.fields).some((field) => field.fault)) return;
    const { labels, single_engine } = draft.texts;
    const rest = textsFor(this.fields, adopt(this.inputs, draft, derived.typed));
    Object.assign(draft, { texts: { ...rest, labels, single_engine }, holdsBounds: false });
  }
}
