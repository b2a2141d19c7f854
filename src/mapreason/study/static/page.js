// The course of a sitting: sign in, instructions, practice, items, thanks. It knows no kind of task.
//
// The server gives the task's own script as kind.js, which exports
//   hint                                 a sentence on how to answer, shown under the instructions
//   show(stage, view, images, respond)   draws one item, and returns { onKey(event), reveal(feedback, response) }
// It calls respond(response, event) when the person answers. reveal marks a practice item and returns a sentence.
// An element with the attribute data-focus gets the focus as the clock starts. A kind that takes time to draw also
// returns the promise `ready`, and the stage gets the event "close" when it is done with.
// The header offers to flag the item, unless the kind has put a flagBox of its own on the stage.

import { Refusal, call, deliver, deliverUnsent, image, useToken, withStorage } from "./api.js";
import { Clock, painted } from "./clock.js";
import { enter, showCompletion } from "./crowd.js";
import { button, element, isPlainPress, notice, sleep } from "./dom.js";
import { askAnsweredAs, signUp, turnAway } from "./door.js";
import { flagBox } from "./flag.js";
import * as kind from "./kind.js";
import { footer, header, main, paragraph, pressed, showText } from "./screen.js";

// A blank between items, so that a bounced key or a double tap cannot answer the next one.
const BLANK_MILLISECONDS = 400;
const WAIT_MILLISECONDS = 2000;

const pause = document.querySelector("#pause");
const pausing = () => pause.getAttribute("aria-pressed") === "true";
const flagSlot = document.querySelector("#flag");
const focusItem = () => (main.querySelector("[data-focus]") ?? main.querySelector(".stage"))?.focus({ preventScroll: true });
let onKey = null;

addEventListener("hashchange", () => location.reload());
addEventListener("keydown", (event) => {
  // A held Enter would press one focused button after another.
  if (event.repeat && event.key === "Enter") event.preventDefault();
  if (isPlainPress(event)) onKey?.(event);
});
// What is typed next is meant for the item. A click leaves the focus where it was, and a key sends it back.
pause.addEventListener("mousedown", (event) => event.preventDefault());
pause.addEventListener("click", () => {
  setPausing(!pausing());
  if (document.activeElement === pause) focusItem();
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

/** The flag in the header. It is sent with the answer. */
function offerFlag(view) {
  const close = () => (flag.box.open = false);
  const advice = paragraph("Then answer as best you can. The flag is saved with your answer.", "aside");
  const flag = flagBox("Flag", view, focusItem, advice, button("Done", close));
  flag.box.addEventListener("keydown", (event) => {
    if (!flag.box.open) return;
    event.stopPropagation(); // A letter of the reason is not an answer.
    if (event.key === "Escape" || (event.key === "Enter" && event.target === flag.why)) {
      event.preventDefault();
      close();
    }
  });
  flagSlot.replaceChildren(flag.box);
  return flag;
}

/** Show one item, time it, and deliver the answer. */
async function ask(stage, turn, images) {
  const showing = crypto.getRandomValues(new Uint32Array(2)).join("-");
  main.className = "";
  main.replaceChildren(stage);
  let clock = null;
  let item;
  let flag = null;
  const answered = new Promise((resolve) => {
    item = kind.show(stage, turn.view, images, (response, event) => {
      if (!clock || event.timeStamp < clock.started) return;
      const flagged = flag?.read();
      if (flagged === null) return;
      const input = !event.detail ? "keyboard" : ["touch", "pen"].includes(event.pointerType) ? "touch" : "mouse";
      const given = { response, flag: flagged?.flags.length ? flagged : undefined };
      resolve({ showing, ...given, input, window_width: innerWidth, ...clock.stop(event.timeStamp) });
      clock = null;
    });
  });
  if (!stage.querySelector(".flagging")) flag = offerFlag(turn.view);
  await item.ready;
  stage.classList.remove("drawing");
  await painted();
  clock = new Clock();
  stage.inert = flagSlot.inert = false;
  focusItem();
  onKey = item.onKey;
  deliver(`turns/${turn.turn}/shown`, { showing }).catch(() => {});

  const answer = await answered;
  onKey = null;
  stage.inert = flagSlot.inert = true;
  if (flag) flag.box.open = false;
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
    if (turn.completion) return showCompletion(turn.completion);
    if (turn.turn === null && !turn.waiting) return takeLeave(turn, signature(me, open));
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
      await play({ ...turn, view: { flags: me.flags, longest: me.longest, ...turn.view } }, blank);
    }
  }
}

function takeLeave({ answered, closing }, signed) {
  const reason = closing ? paragraph(closing) : "";
  if (answered) showText("Thank you", reason, paragraph("All your answers are saved. You can close this page."), signed);
  else showText("Nothing to answer", reason || paragraph("Every item has been answered or is with someone else."), signed);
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
  const stage = element("div", { className: "stage drawing", inert: true, tabIndex: -1 });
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
  const { open, crowd, contact } = await call("door");
  const token = crowd && (await enter(contact));
  if (token) useToken(token);
  if (open && !location.hash) {
    signUp();
  } else if (token || !crowd) {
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
