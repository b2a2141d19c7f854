// Talking to the server, which may be away for a while.

import { element, notice, sleep } from "./dom.js";

let token = location.hash.match(/[0-9a-f]{32}/)?.[0] ?? "";
const outbox = () => `unsent ${token} `;

/** In a crowd the address says who this is, whatever follows its "#". */
export function useToken(given) {
  token = given;
}

/** The server understood and said no, so asking again is useless. */
export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function request(path, body, timeout) {
  const abort = new AbortController();
  setTimeout(() => abort.abort(), timeout);
  const reply = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { "X-Study-Token": token, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    // Under no-referrer, some browsers send "Origin: null", which the server would take for another site.
    referrerPolicy: "same-origin",
    signal: abort.signal,
  });
  if (!reply.headers.has("X-Study") || reply.status >= 500) throw new Error("The server is away.");
  if (!reply.ok) throw new Refusal((await reply.json()).detail, reply.status);
  return reply;
}

/** A GET, or a POST if there is a body, repeated until the server replies. */
export async function call(path, body, waiting = "The server is not answering. Trying again…") {
  for (let failures = 0; ; failures++) {
    try {
      const reply = await (await request(path, body, 15_000)).json();
      if (failures) notice("");
      return reply;
    } catch (error) {
      if (error instanceof Refusal) throw error;
      notice(waiting);
      await sleep(Math.min(250 * 2 ** failures, 2000));
    }
  }
}

/** A decoded image, ready to be drawn in the next frame. It keeps its `path`, under which a map's tiles lie. */
export async function image(path) {
  const source = URL.createObjectURL(await (await request(path, undefined, 60_000)).blob());
  const made = element("img", { src: source, draggable: false, path });
  await made.decode();
  return made;
}

/** A decoded tile, for a canvas. Its memory is freed by close(). */
export async function bitmap(path) {
  return createImageBitmap(await (await request(path, undefined, 60_000)).blob());
}

/** Save a reply as a file. A plain link could not carry the token. */
export async function download(path, name) {
  const href = URL.createObjectURL(await (await request(path, undefined, 60_000)).blob());
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** A browser may forbid storage. The page then still resends, but only while it stays open. */
export function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

let sending = Promise.resolve();

/** A POST that outlives this page: it stays in the browser's storage until the server has it. Sent in order. */
export function deliver(path, body, key = `${outbox()}${Date.now()} ${body.showing} ${"response" in body ? 2 : 1}`) {
  const forget = () => withStorage((storage) => storage.removeItem(key));
  withStorage((storage) => storage.setItem(key, JSON.stringify({ path, body })));
  const sent = sending.then(() =>
    call(path, body, "The server is not answering. Your answers are kept here, and will be sent when it is back."),
  );
  sending = sent.then(forget, (refusal) => refusal.status === 401 || forget());
  return sent;
}

/** Send whatever an earlier page left behind. */
export async function deliverUnsent() {
  const entries = withStorage(Object.entries) ?? [];
  for (const [key, text] of entries.filter(([key]) => key.startsWith(outbox())).sort()) {
    const { path, body } = JSON.parse(text);
    await deliver(path, body, key).catch((refusal) => refusal.status === 401 || notice(refusal.message));
  }
}
