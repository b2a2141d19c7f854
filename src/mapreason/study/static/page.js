// The course of a sitting: sign in, instructions, practice, items, thanks. It knows no kind of task.
//
// The server gives the task's own script as kind.js, which exports
//   hint                                 a sentence on how to answer, shown under the instructions
//   show(stage, view, images, respond)   draws one item, and returns { onKey(event), reveal(feedback, response) }
// It calls respond(response, event) when the person answers. reveal marks a practice item and returns a sentence.
// An element with the attribute data-focus gets the focus as the clock starts. A kind that takes time to draw also
// returns the promise `ready`, and the stage gets the event "close" when it is done with.

import { Refusal, call, deliver, deliverUnsent, image, withStorage } from "./api.js";
import { Clock, painted } from "./clock.js";
import { element, isPlainPress, notice, sleep } from "./dom.js";
import { askAnsweredAs, signUp, turnAway } from "./door.js";
import * as kind from "./kind.js";
import { footer, header, main, paragraph, pressed, showText } from "./screen.js";

// A blank between items, so that a bounced key or a double tap cannot answer the next one.
const BLANK_MILLISECONDS = 400;
const WAIT_MILLISECONDS = 2000;

const pause = document.querySelector("#pause");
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
  const [form, sendName] = me.shows_answers ? askAnsweredAs() : ["", () => true];
  showText(me.name, signature(me, open), ...text, form);
  do await pressed(main.firstChild, me.answered ? "Continue" : "Start");
  while (!(await sendName()));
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
async function ask(stage, turn, images) {
  const showing = crypto.getRandomValues(new Uint32Array(2)).join("-");
  main.className = "";
  main.replaceChildren(stage);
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
  await item.ready;
  stage.classList.remove("drawing");
  await painted();
  clock = new Clock();
  stage.inert = false;
  main.querySelector("[data-focus]")?.focus({ preventScroll: true });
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
    if (!last.waiting) showBlank();
    const blank = sleep(BLANK_MILLISECONDS);
    const turn = await call("turns", {});
    if (last.kind && last.kind !== turn.kind) return location.reload();
    if (turn.turn === null && !turn.waiting) break;
    const [practised, waited] = [last.practice && !turn.practice, last.turn === null];
    last = turn;
    if (turn.turn === null) {
      showText("Please wait", paragraph(turn.waiting), paragraph("Your answers are saved, so you can also come back later."));
      await sleep(WAIT_MILLISECONDS);
    } else if (pausing() || waited) {
      // Whoever waited may have looked away, so no clock starts until they say so.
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
  const stage = element("div", { className: "stage drawing", inert: true });
  try {
    await ask(stage, turn, images);
  } catch (error) {
    if (!(error instanceof Refusal) || error.status === 401) throw error;
    await offerRetry("That answer was not saved", error.message);
  } finally {
    stage.dispatchEvent(new Event("close"));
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
  turnAway(await call("door"));
}
