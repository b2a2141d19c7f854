// A crowd's way in and out: the id in the address, consent, and the way back to the platform.

import { call } from "./api.js";
import { button, element } from "./dom.js";
import { main, paragraph, showText } from "./screen.js";

const RECORDED =
  "This page records the id that you came with, your answers and their times, " +
  "whether you use a keyboard, mouse or touch screen, and the width of your window.";
const AGAIN = "Please go back to the site that sent you, and open the study from there.";

function refuse({ refused, parameter }, contact) {
  if (refused === "full") {
    const advice = "Nothing about you was stored. Please go back to the site that sent you, and return the study.";
    return showText("This study is full", paragraph("It has all the people that it needs. Sorry."), paragraph(advice));
  }
  const reason =
    refused === "no id"
      ? `This study knows you by the ${parameter} in its address, and this address has none.`
      : `The ${parameter} in this address is not an id. It may be a placeholder that was never filled in.`;
  showText("Your id is missing", paragraph(reason), paragraph(`${AGAIN} If that does not help, ask ${contact}.`));
}

/** Resolves to whether they agree. Neither button has the focus, so that no stray key consents. */
function askConsent(text) {
  const paragraphs = text.split(/\n\s*\n/).filter((part) => part.trim());
  return new Promise((resolve) => {
    const yes = button("I agree", () => resolve(true), { className: "primary" });
    const choices = element("form", {}, yes, button("I do not agree", () => resolve(false)));
    const consent = paragraphs.map((part) => paragraph(part.trim()));
    for (const part of consent) part.style.whiteSpace = "pre-line";
    showText("Before you begin", ...consent, paragraph(RECORDED, consent.length ? "aside" : ""), choices);
  });
}

/** The visitor's token, or nothing once they have been told why there is none. */
export async function enter(contact) {
  const query = location.search.slice(1);
  let reply = await call("crowd", { query });
  if ("consent" in reply) {
    if (!(await askConsent(reply.consent))) {
      const advice = "Nothing about you was stored. You can close this page, and return the study where you found it.";
      return showText("You have not joined", paragraph(advice));
    }
    reply = await call("crowd", { query, agreed: true });
  }
  return reply.token ?? refuse(reply, contact);
}

export function showCompletion(address) {
  const link = element("a", { href: address, rel: "noreferrer" }, address);
  const last = paragraph("All your answers are saved. To record that you have finished, follow this link:");
  showText("Thank you", last, element("p", {}, link));
  main.querySelector("a").focus();
}
