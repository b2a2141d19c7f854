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
  return Object.entries(item.arrows ?? {}).flatMap(([letter, azimuth]) => {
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
  const facts = [
    reply.confidence !== undefined && `confidence ${Math.round(reply.confidence * 100)}%`,
    reply.tool_errors && counted(reply.tool_errors, "bad tool call"),
    reply.extracted && "letter read by the extractor",
    reply.output_tokens && counted(reply.output_tokens, "token"),
  ].filter(Boolean);
  const badge = element(
    "span",
    `badge ${tone(reply.outcome)}`,
    [item.arrows && reply.pred, named(reply.outcome)].filter(Boolean).join(": "),
  );
  const head = [
    badge,
    element(
      "small",
      {},
      [reply.sample !== undefined && `sample ${reply.sample + 1}`, ...facts].filter(Boolean).join(" · "),
    ),
  ];
  const body = () => [
    reply.transcript &&
      fold(`Transcript, ${counted(reply.transcript.length, "turn")}`, isChosen || isFound(turnWords(reply)), () =>
        reply.transcript.map(turn),
      ),
    reply.reasoning && fold("Reasoning", true, () => [text(reply.reasoning, "reasoning")]),
    reply.raw !== (item.arrows && reply.pred) && text(reply.raw),
    text(reply.error, "call"),
    reply.judge &&
      reply.pred &&
      reply.pred !== reply.raw &&
      element("p", {}, element("small", {}, "Put to the judge: "), element("b", {}, reply.pred)),
    reply.judge_raw && fold("The judge's reasons", true, () => [text(reply.judge_raw, "reasoning")]),
  ];
  return isFolded ? fold(head, isFound(words(reply)), body) : element("div", {}, element("p", {}, head), body());
}

function itemView(source, index, item, id, state, pattern) {
  const byRun = new Map();
  const choosers = new Map(
    Object.keys(item.arrows ?? {})
      .sort()
      .map((letter) => [letter, []]),
  );
  for (const reply of item.replies)
    byRun.set(index.runs[reply.run], [...(byRun.get(index.runs[reply.run]) ?? []), reply]);
  for (const [{ name }, replies] of byRun)
    for (const pred of new Set(replies.map((each) => each.pred))) choosers.get(pred)?.push(name);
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
  const marks = arrowMarks(item, choosers, state.run);
  const pictures = item.images.map((address, at) =>
    picture(source, address, index.imageNames[at] ?? `Map ${at + 1}`, at ? [] : marks),
  );
  if (!pictures.length && marks.length)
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
      element("p", "text", item.question),
      element("p", "text", item.arrows ? "Right answer: " : "Reference: ", element("b", {}, item.answer)),
      element(
        "div",
        item.arrows ? "pictures" : "pictures maps",
        pictures,
        !item.images.length && element("p", "lost", "This run has no copy of the item's images."),
      ),
      element(
        "div",
        "tally",
        [...choosers]
          .filter(([, names]) => names.length)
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
