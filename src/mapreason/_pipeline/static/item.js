// One item, with every run's replies.

const OUTCOMES = ["right", "wrong", "unparsed", "truncated", "refused", "failed", "undecided"]; // a bit each
const [RIGHT, WRONG] = [1, 2];
const KEYS = "Keys: ← → or k j step, Home End, / search, m hides the marks. Double-click, pinch or Ctrl+scroll zooms.";

const tone = (bits) => ["none", "right", "wrong", "mixed"][bits & 3];
const named = (bits) => OUTCOMES.filter((_, bit) => bits & (1 << bit)).join(", ");
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const words = (reply) => [reply.raw, reply.reasoning, reply.judge_raw, reply.error, ...turnWords(reply)];
const turnWords = (reply) =>
  (reply.transcript ?? []).flatMap((turn) => [turn.text, turn.reasoning, ...turn.tool_calls]);

/** The right arrow and the chosen ones, at the map's rim. Azimuths are degrees clockwise from its top. */
function arrowMarks(item, choosers, only) {
  if (item.images.length > 2) return []; // It has a map for each option.
  return Object.entries(item.arrows).flatMap(([letter, azimuth]) => {
    const [runs, isRight, isBare] = [choosers.get(letter) ?? [], letter === item.answer, !item.images.length];
    const chosen = only ? runs.includes(only) && "chosen" : runs.length && counted(runs.length, "run");
    const [x, y] = [50 + 48 * Math.sin((azimuth * Math.PI) / 180), 50 - 48 * Math.cos((azimuth * Math.PI) / 180)];
    const text = [isRight ? `${letter} is right` : letter, chosen].filter(Boolean).join(": ");
    const style = `left: ${x}%; top: ${y}%; translate: ${-x}% ${-y}%`;
    return [
      isBare && element("i", { className: "arm", style: `rotate: ${azimuth}deg` }),
      (isRight || chosen || isBare) &&
        element("b", { className: `mark ${isRight ? "right" : chosen ? "wrong" : "none"}`, style }, text),
    ];
  });
}

/** The true position and the answered ones, each a dot with a pointer. Headings are degrees clockwise from north. */
function positionMarks(item, runs, chosen) {
  const [left, right, bottom, top] = item.truth.extent;
  const mark = (x, y, heading, kind, name) => {
    const place = [(x - left) / (right - left), (top - y) / (top - bottom)];
    const [across, down] = place.map((share) => 100 * Math.min(Math.max(share, 0), 1));
    const text = place.every((share) => share >= 0 && share <= 1) ? name : `${name}, off the map`;
    // The label keeps clear of the pointer, and inside the picture.
    const isBelow = down < 12 || (down < 88 && !(Math.cos((heading * Math.PI) / 180) < 0));
    return element(
      "div",
      { className: `pose ${kind}`, style: `left: ${across}%; top: ${down}%` },
      heading !== undefined && element("i", { style: `rotate: ${heading}deg` }),
      element("b", { className: `mark ${kind}`, style: `translate: ${-across}% ${isBelow ? "70%" : "-170%"}` }, text),
    );
  };
  const answered = runs
    .filter(([run]) => !chosen.length || chosen.includes(run.name))
    .flatMap(([run, replies]) =>
      replies
        .filter((reply) => reply.pred_x !== undefined && reply.pred_y !== undefined)
        .map((reply) => mark(reply.pred_x, reply.pred_y, reply.pred_heading, tone(reply.outcome), run.name)),
    );
  return [...answered, mark(item.truth.x, item.truth.y, item.truth.heading, "truth", "Truth")];
}

/** The options as text, unless they are bare letters. */
function optionList(item) {
  const letter = (at) => String.fromCharCode(65 + at);
  if (item.options.every((text, at) => text === letter(at))) return null;
  const options = item.options.map((text, at) =>
    element("li", letter(at) === item.answer ? "text right" : "text", text),
  );
  return element("ol", { className: "options", type: "A" }, options);
}

function replyView(source, reply, item, pattern, { isFolded, isChosen }) {
  const text = (content, kind = "") =>
    content &&
    element(
      "div",
      `text ${kind}`,
      (pattern ? content.split(pattern) : [content]).map((piece, at) => (at % 2 ? element("mark", {}, piece) : piece)),
    );
  const isFound = (texts) => pattern && texts.some((each) => pattern.test(each ?? ""));
  /** What is folded is made only when it is opened, since a solver's turns may hold dozens of pictures. */
  const fold = (title, open, content) => {
    const details = element("details", { open }, element("summary", {}, title), open && content());
    if (!open)
      details.addEventListener("toggle", () => details.append(...content().flat().filter(Boolean)), { once: true });
    return details;
  };
  const turn = (each) =>
    element(
      "div",
      `turn ${each.role === "assistant" ? "assistant" : ""}`,
      element("small", {}, each.role),
      text(each.reasoning, "reasoning"),
      text(each.text),
      each.tool_calls.map((call) => text(call, "call")),
      element(
        "div",
        "pictures",
        each.images.map((address, at) => picture(source, address, `Picture ${at + 1}`)),
      ),
    );
  const letter = item.kind === "choice" && reply.pred;
  const facts = [
    reply.error_m !== undefined && `${reply.error_m.toFixed(1)} m off`,
    reply.pred_heading !== undefined && reply.error_deg !== undefined && `${Math.round(reply.error_deg)}° off`,
    reply.confidence !== undefined && `confidence ${Math.round(reply.confidence * 100)}%`,
    reply.tool_errors && counted(reply.tool_errors, "bad tool call"),
    reply.extracted && "letter read by the extractor",
    reply.output_tokens && counted(reply.output_tokens, "token"),
  ].filter(Boolean);
  const badge = element(
    "span",
    `badge ${tone(reply.outcome)}`,
    [letter, named(reply.outcome)].filter(Boolean).join(": "),
  );
  const which = reply.sample !== undefined && (reply.person ?? `sample ${reply.sample + 1}`);
  const head = [badge, element("small", {}, [which, ...facts].filter(Boolean).join(" · "))];
  const body = () => [
    reply.transcript &&
      fold(`Transcript, ${counted(reply.transcript.length, "turn")}`, isChosen || isFound(turnWords(reply)), () =>
        reply.transcript.map(turn),
      ),
    reply.reasoning && fold("Reasoning", true, () => [text(reply.reasoning, "reasoning")]),
    reply.raw !== letter && text(reply.raw),
    text(reply.error, "call"),
    item.kind === "text" &&
      reply.pred &&
      reply.pred !== reply.raw &&
      element(
        "p",
        {},
        element("small", {}, reply.judge ? "Put to the judge: " : "Read as: "),
        element("b", {}, reply.pred),
      ),
    reply.judge_raw && fold("The judge's reasons", true, () => [text(reply.judge_raw, "reasoning")]),
  ];
  return isFolded ? fold(head, isFound(words(reply)), body) : element("div", {}, element("p", {}, head), body());
}

function itemView(source, index, item, id, state, pattern) {
  const byRun = new Map();
  const choosers = new Map(); // the runs that gave each letter
  for (const reply of item.replies)
    byRun.set(index.runs[reply.run], [...(byRun.get(index.runs[reply.run]) ?? []), reply]);
  for (const [{ name }, replies] of byRun)
    for (const pred of new Set(replies.map((each) => each.pred)))
      if (pred && item.kind === "choice") choosers.set(pred, [...(choosers.get(pred) ?? []), name]);
  const rank = ({ name, isModel }) => (name === state.run ? 0 : name === state.against ? 1 : isModel ? 2 : 3);
  const runs = [...byRun]
    .sort(([one], [other]) => rank(one) - rank(other))
    .map(([run, replies]) => {
      const right = replies.filter((each) => each.outcome & RIGHT).length;
      const tags = item.tags.filter((tag) => tag.run === run.name);
      return element(
        "div",
        "run",
        element("h3", {}, run.name),
        element("small", {}, run.about, replies.length > 1 && ` · ${right} of ${replies.length} replies right`),
        tags.map((tag) =>
          element(
            "p",
            "tag",
            element("b", {}, tag.mode),
            ` (${tag.tagger}${tag.kind === "people" ? "" : ", model-labelled"})`,
            tag.quote && `: “${tag.quote}”`,
          ),
        ),
        replies.map((reply, at) =>
          replyView(source, reply, item, pattern, { isFolded: at > 0, isChosen: rank(run) < 2 }),
        ),
      );
    });
  const marks = item.truth.extent
    ? positionMarks(item, [...byRun], [state.run, state.run && state.against].filter(Boolean))
    : arrowMarks(item, choosers, state.run);
  const pictures = item.images.map((address, at) =>
    picture(source, address, item.captions[at] ?? `Image ${at + 1}`, at ? [] : marks),
  );
  if (!pictures.length && marks.length && !item.truth.extent)
    pictures.push(picture(source, undefined, "The arrows, north at the top", marks));
  const link =
    source.hasLinks &&
    element("a", { href: `#${new URLSearchParams({ dataset: item.dataset, item: id })}` }, "Link to this item");
  return [
    element(
      "div",
      {},
      element("h2", {}, id, link),
      element(
        "small",
        {},
        [item.dataset, item.provenance, ...item.facets, item.description].filter(Boolean).join(" · "),
      ),
      item.kind === "position" // Its long question would push the map out of sight.
        ? element("details", {}, element("summary", {}, "The question"), element("p", "text", item.question))
        : element("p", "text", item.question),
      optionList(item),
      element("p", "text", item.kind === "text" ? "Reference: " : "Right answer: ", element("b", {}, item.answer)),
      element(
        "div",
        item.kind === "text" ? "pictures maps" : "pictures",
        pictures,
        !item.images.length && element("p", "lost", "This run has no images of this item."),
      ),
      element(
        "div",
        "tally",
        [...choosers]
          .sort()
          .map(([letter, names]) => [
            element("span", `badge ${letter === item.answer ? "right" : "wrong"}`, letter),
            element("span", {}, names.join(" · ")),
          ]),
      ),
      element("small", {}, item.credit),
      element("small", "keys", KEYS),
    ),
    element("div", "replies", runs),
  ];
}
