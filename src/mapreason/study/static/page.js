// The course of a sitting: sign in, instructions, practice, items, thanks. It knows no kind of task.
//
// The server gives the task's own script as kind.js, which exports
//   hint                                 a sentence on how to answer, shown under the instructions
//   show(stage, view, images, respond)   draws one item, and returns { onKey(event), reveal(feedback, response) }
// It calls respond(response, event) when the person answers. reveal marks a practice item and returns a sentence.
// An element with the attribute data-focus gets the focus as the clock starts.

import { Refusal, call, deliver, deliverUnsent, image, withStorage } from "./api.js";
import { Clock, painted } from "./clock.js";
import { button, element, isPlainPress, notice, sleep } from "./dom.js";
import * as kind from "./kind.js";

// A blank between items, so that a bounced key or a double tap cannot answer the next one.
const BLANK_MILLISECONDS = 400;

const [header, main, footer, pause] = ["header", "main", "footer", "#pause"].map((s) => document.querySelector(s));
const paragraph = (text, className = "") => element("p", { className }, text);
const pausing = () => pause.getAttribute("aria-pressed") === "true";
let onKey = null;

addEventListener("hashchange", () => location.reload());
addEventListener("keydown", (event) => {
  // A held Enter would press one focused button after another.
  if (event.repeat && event.key === "Enter") event.preventDefault();
  if (isPlainPress(event)) onKey?.(event);
});
pause.addEventListener("click", (event) => {
  setPausing(!pausing());
  if (event.detail) pause.blur();
});

function setPausing(on) {
  pause.setAttribute("aria-pressed", on);
  pause.textContent = on ? "Will pause after this one" : "Pause after this one";
}

function showText(title, ...children) {
  header.hidden = footer.hidden = true;
  main.className = "text";
  main.replaceChildren(element("article", {}, element("h1", {}, title), ...children));
  main.scrollTop = 0;
}

/** Adds a button to `parent`, and resolves when it is pressed. */
function pressed(parent, label) {
  return new Promise((resolve) => {
    const made = button(label, resolve, { className: "primary" });
    parent.append(made);
    made.focus({ preventScroll: true });
  });
}

function signUp() {
  const remembered = withStorage((storage) => storage.getItem("name")) ?? "";
  const name = element("input", { id: "name", maxLength: 40, autocomplete: "off", value: remembered });
  const form = element("form", {}, element("label", { htmlFor: "name" }, "Name or nickname"), name);
  const start = element("button", { className: "primary" }, "Continue");
  form.append(start);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    start.disabled = true;
    try {
      location.hash = (await call("join", { name: name.value })).token;
    } catch (refusal) {
      notice(refusal.message);
      start.disabled = false;
    }
  });
  const advice = "Your answers are saved under this name. Leave it empty to be given a label instead.";
  showText("Welcome", paragraph(advice), paragraph("If you have been here before, give the same name or label."), form);
  name.focus();
  name.select();
}

function signature(me, open) {
  const line = paragraph(`You are ${me.person}. `, "aside");
  if (open) line.append(element("a", { href: "./" }, "Not you?"));
  return line;
}

async function instruct(open) {
  const me = await call("me");
  document.title = me.name;
  if (open) withStorage((storage) => storage.setItem("name", me.person));
  if (me.answered === me.total) return me;
  const practice = me.total === 1 ? "one practice item" : `${me.total} practice items`;
  const where = me.practice ? `You begin with ${practice}.` : `You have answered ${me.answered} of ${me.total}.`;
  const timing = "Each item is timed from when it appears. You can pause between items, or come back another day.";
  const text = [...me.instructions, `${kind.hint} ${timing}`, where].map((line) => paragraph(line));
  showText(me.name, signature(me, open), ...text);
  await pressed(main.firstChild, me.answered ? "Continue" : "Start");
  setPausing(false);
  return me;
}

function showProgress({ practice, answered, total }) {
  header.hidden = false;
  document.querySelector("#count").textContent = `${practice ? "Practice" : "Item"} ${answered + 1} of ${total}`;
  Object.assign(document.querySelector("progress"), { max: total, value: answered });
  // The footer's room is kept from the start, so that feedback does not move the images.
  footer.hidden = !practice;
}

function showBlank() {
  main.className = "blank";
  main.replaceChildren(paragraph("Loading…"));
  footer.replaceChildren();
}

/** Show one item, time it, and deliver the answer. */
async function ask(turn, images) {
  const showing = crypto.getRandomValues(new Uint32Array(2)).join("-");
  const stage = element("div", { className: "stage", inert: true });
  let clock = null;
  let item;
  const answered = new Promise((resolve) => {
    item = kind.show(stage, turn.view, images, (response, event) => {
      if (!clock || event.timeStamp < clock.started) return;
      const input = !event.detail ? "keyboard" : ["touch", "pen"].includes(event.pointerType) ? "touch" : "mouse";
      resolve({ showing, response, input, window_width: innerWidth, ...clock.stop(event.timeStamp) });
      clock = null;
    });
  });
  main.className = "";
  main.replaceChildren(stage);
  await painted();
  clock = new Clock();
  stage.inert = false;
  stage.querySelector("[data-focus]")?.focus({ preventScroll: true });
  onKey = item.onKey;
  deliver(`turns/${turn.turn}/shown`, { showing }).catch(() => {});

  const answer = await answered;
  onKey = null;
  stage.inert = true;
  notice("");
  if (!turn.practice) showBlank();
  const { kept, feedback } = await deliver(`turns/${turn.turn}/answer`, answer);
  if (!kept) notice("You had already answered that item in another tab. The first answer stands.");
  if (kept && feedback) {
    footer.append(element("p", { role: "status" }, item.reveal(feedback, answer.response)));
    await pressed(footer, "Next");
  }
}

async function offerRetry(title, reason) {
  showText(title, paragraph(reason));
  await pressed(main.firstChild, "Try again");
}

async function sit(open) {
  let me = await instruct(open);
  let last = me;
  for (;;) {
    showBlank();
    const blank = sleep(BLANK_MILLISECONDS);
    const turn = await call("turns", {});
    if (last.kind && last.kind !== turn.kind) return location.reload();
    if (turn.turn === null) break;
    const practised = last.practice && !turn.practice;
    last = turn;
    if (pausing()) {
      me = await instruct(open);
    } else if (practised) {
      const count = turn.total === 1 ? "is one item" : `are ${turn.total} items`;
      showText("That was the practice", paragraph(`There ${count} now, and you will not be told the answers.`));
      await pressed(main.firstChild, "Begin");
    } else {
      showProgress(turn);
      await play(turn, blank);
    }
  }
  const closing = ["All your answers are saved. You can close this page.", me.closing].filter(Boolean);
  showText("Thank you", ...closing.map((line) => paragraph(line)), signature(me, open));
}

async function play(turn, blank) {
  let images = [];
  try {
    images = await Promise.all(Array.from({ length: turn.images }, (_, n) => image(`turns/${turn.turn}/images/${n}`)));
  } catch (error) {
    const reason = error instanceof Refusal ? error.message : "Nothing is lost, and the clock has not started.";
    return offerRetry("An image did not load", reason);
  }
  await blank;
  try {
    await ask(turn, images);
  } catch (error) {
    if (!(error instanceof Refusal) || error.status === 401) throw error;
    await offerRetry("That answer was not saved", error.message);
  } finally {
    images.forEach(({ src }) => URL.revokeObjectURL(src));
  }
}

try {
  const { open } = await call("door");
  if (open && !location.hash) {
    signUp();
  } else {
    await deliverUnsent();
    await sit(open);
  }
} catch (error) {
  if (error.status !== 401) {
    showText("Something went wrong", paragraph(error.message), paragraph("Reload the page to carry on."));
    throw error;
  }
  if ((await call("door")).open) signUp();
  else showText("This link does not work", paragraph(error.message));
}
