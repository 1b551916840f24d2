// Sends each file once, one after another. From then on, requests name it by its digest.

import { fetchInTime, problemOf, send } from "../api.js";
import * as format from "../format.js";

export class Uploads {
  #waiting = [];
  #sending = null;
  #doneBytes = 0;
  #onprogress;
  #onsettled;

  /** `onsettled` is called when no file is left to send. */
  constructor(onprogress, onsettled) {
    this.#onprogress = onprogress;
    this.#onsettled = onsettled;
  }

  /** Null while there is nothing to send. */
  get progress() {
    if (!this.#waiting.length) return null;
    const { file = this.#waiting[0], share = 0 } = this.#sending ?? {};
    const total = this.#doneBytes + format.sum(this.#waiting.map((each) => each.bytes));
    const sent = this.#doneBytes + share * file.bytes;
    return { file, others: this.#waiting.length - 1, sent, total };
  }

  /** Sends those of `files` that need it, and stops sending any other. */
  keepTo(files) {
    this.#waiting = files.filter((file) => !file.sha256 && !file.fault);
    if (!this.#sending && this.#waiting.length) this.#sendAll();
    else if (!this.#waiting.includes(this.#sending?.file)) this.#sending?.stop.abort();
  }

  cancel() {
    for (const file of this.#waiting) file.fault = "Its upload was cancelled.";
    this.keepTo([]);
  }

  async #sendAll() {
    for (this.#doneBytes = 0; this.#waiting.length; this.#onprogress()) {
      const [file] = this.#waiting;
      const { stop } = (this.#sending = { file, share: 0, stop: new AbortController() });
      await this.#send(file, stop.signal);
      if (stop.signal.aborted) continue;
      this.#doneBytes += file.bytes;
      this.#waiting = this.#waiting.filter((each) => each !== file);
    }
    this.#sending = null;
    this.#onsettled();
  }

  async #send(file, signal) {
    const onprogress = (share) => {
      this.#sending.share = share;
      this.#onprogress();
    };
    const headers = { "Content-Type": "application/octet-stream" };
    try {
      if (await markIfChanged(file)) return;
      const stored = await send("POST", "v1/blobs", {
        body: file.disk,
        headers,
        signal,
        onprogress,
      });
      file.sha256 = stored.sha256;
    } catch (error) {
      if (signal.aborted || (await markIfChanged(file))) return;
      const { title, detail, code } = problemOf(error);
      if (code === "unauthorized") return; // It is sent after the next sign-in.
      file.fault = `${title}. ${detail}`;
    }
  }
}

/** A browser may read a file only as it was when it was chosen. */
export async function markIfChanged(file) {
  try {
    await file.disk?.slice(0, 1).arrayBuffer();
    return false;
  } catch {
    delete file.disk;
    file.fault = "It has changed on disk since you chose it, or can no longer be read.";
    return true;
  }
}

/** Forgets the digests of the files that the service has evicted, so that they are sent again. */
export async function markMissing(files, signal) {
  for (const file of files.filter((each) => each.sha256)) {
    const reply = await fetchInTime(`v1/blobs/${file.sha256}`, { method: "HEAD", signal });
    if (!reply) return;
    if (reply.status !== 404) continue;
    delete file.sha256;
    if (!file.disk) file.fault = "The service no longer holds it.";
  }
}
