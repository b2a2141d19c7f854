// The researcher's page: who has come how far, how each item stands, and what people flagged.

import { call, download } from "./api.js";
import { ago, button, element, notice, sleep } from "./dom.js";

const REFRESH_MILLISECONDS = 5000;
const FIRST_ITEMS = 50;

const part = (selector) => document.querySelector(selector);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const withNote = (text, note) => element("span", {}, text, note ? element("small", {}, note) : "");
const drawn = new Map();
let everyItem = false;

/** `columns` maps each title to the function that gives a row's cell. A column with nothing in it is left out. */
function showTable(selector, rows, columns, otherwise) {
  const filled = Object.entries(columns).filter(([, cell]) => rows.some((row) => cell(row) !== ""));
  const line = (row) =>
    filled.map(([title, cell]) => {
      const made = element("td", {}, cell(row));
      made.dataset.title = title;
      return made;
    });
  const head = element("tr", {}, ...filled.map(([title]) => element("th", {}, title)));
  const body = element("tbody");
  for (const row of rows) body.append(element("tr", {}, ...line(row)));
  const made = rows.length ? element("table", {}, element("thead", {}, head), body) : element("p", {}, otherwise);
  // Drawing the same again would undo a selection.
  if (drawn.get(selector) !== made.textContent) part(selector).replaceChildren(made);
  drawn.set(selector, made.textContent);
}

function showLink(person, link) {
  part("#made").hidden = false;
  part("#made label").textContent = `Send this to ${person}`;
  Object.assign(part("#link"), { value: link }).select();
  part("#link").focus();
}

async function invite(whom) {
  const { person, link } = await call("researcher/links", whom);
  showLink(person, link);
  await refresh();
}

function showPeople({ people, url }) {
  const progress = ({ answered, total }) =>
    total ? element("span", {}, element("progress", { max: total, value: answered }), `${answered} of ${total}`) : "";
  const columns = {
    Person: ({ person, answered_as: as }) => withNote(person, as.length && `answered as ${as.join(", ")}`),
    State: ({ state }) => element("span", { className: state === "finished" ? state : "" }, state),
    Progress: progress,
    "Last answer": ({ last_answer: last }) => (last ? element("time", { title: last }, ago(last)) : ""),
    "Median time": ({ median_seconds: seconds }) => (seconds === null ? "" : `${seconds.toFixed(1)} s`),
    Attention: ({ attention }) => attention,
    Tests: ({ standing }) => standing,
    "In reports": ({ pseudonym }) => pseudonym,
    Link: ({ person, token, state }) => {
      if (token) return button("Show", () => showLink(person, `${url}#${token}`));
      return state === "has no link" ? button("Give one", () => invite({ person })) : "";
    },
  };
  showTable("#people", people, columns, "Nobody has come yet.");
}

function showItems({ items }) {
  const covered = (least) => items.filter(({ answers }) => answers >= least).length.toLocaleString("en");
  part("#coverage").textContent =
    `Of ${count(items.length, "item")}, answered at least once: ${covered(1)}; at least twice: ${covered(2)}.`;
  items.sort((one, other) => (one.agreement ?? 2) - (other.agreement ?? 2) || one.answers - other.answers);
  const varied = items.some(({ question }) => question !== items[0].question);
  const columns = {
    Item: ({ id, question }) => withNote(id, varied && question),
    Answers: ({ answers, seats }) => (seats ? `${answers} of ${seats}` : String(answers)),
    Agreement: ({ agreement }) => (agreement === null ? "" : `${Math.round(100 * agreement)}%`),
    Right: ({ right, answers }) => (right === null ? "" : `${right} of ${answers}`),
    Responses: ({ responses }) => responses.map(([gist, times]) => `${gist} (${times})`).join(", "),
  };
  showTable("#items", everyItem ? items : items.slice(0, FIRST_ITEMS), columns);
  const hidden = everyItem || items.length <= FIRST_ITEMS;
  Object.assign(part("#more"), { hidden, textContent: `Show all ${count(items.length, "item")}` });
}

function showFlags({ flags }) {
  const columns = {
    Item: ({ id, question }) => withNote(id, question),
    Person: ({ person }) => person,
    Flags: (flag) => flag.flags,
    Note: ({ note }) => note,
    "Their answer": ({ reply }) => reply,
  };
  showTable("#flags", flags, columns, "Nothing has been flagged.");
}

async function overrule(key, right) {
  await call("researcher/verdicts", { key, right }).catch(({ message }) => notice(message));
  await refresh();
}

async function showVerdicts() {
  const search = part("#judge input").value;
  const { waiting, given } = await call(`researcher/verdicts?${new URLSearchParams({ search })}`);
  if (search !== part("#judge input").value) return; // A later search is on its way.
  const word = (right) => (right ? "right" : "wrong");
  const rulings = ({ key, right }) =>
    [true, false].filter((each) => each !== right).map((each) => button(`Mark ${word(each)}`, () => overrule(key, each)));
  const columns = {
    Question: ({ question, about }) => withNote(question, about),
    Reference: ({ reference }) => reference,
    Answer: ({ answer }) => answer,
    Verdict: ({ right, by }) => (right === null ? "" : withNote(word(right), `by ${by}`)),
    "The judge said": ({ said }) => said,
    "Your verdict": (row) => element("span", { className: "actions" }, ...rulings(row)),
  };
  const lists = [["#waiting", waiting, "None."], ["#given", given, "None found."]];
  for (const [selector, { rows, total }, otherwise] of lists) {
    showTable(selector, rows, columns, otherwise);
    part(selector).dataset.more = total > rows.length ? `These are the first ${rows.length} of ${total}.` : "";
  }
  part("#judge").hidden = false;
}

function showCrowd({ crowd_link: link, places, places_taken: taken, file }) {
  if (!link) return;
  part("#crowd").textContent = `${taken} of ${count(places, "place")} taken. The link for everybody: ${link}`;
  part("#invite").hidden = true;
  const save = () => download("researcher/people.csv", file.replace(/csv$/, "people.csv"));
  Object.assign(part("#payments"), { hidden: false, onclick: () => save().catch(({ message }) => notice(message)) });
}

async function refresh() {
  const study = await call("researcher");
  const begun = study.people.filter(({ last_answer: last }) => last);
  const finished = begun.filter(({ state }) => state === "finished");
  const answers = study.items.reduce((sum, item) => sum + item.answers, 0);
  document.title = part("h1").textContent = `${study.name}: progress`;
  const full = study.is_full ? " The study is full, and takes nobody new." : "";
  part("#summary").textContent =
    `${finished.length} finished, of ${begun.length} who began. ${count(answers, "answer")}, not counting practice, ` +
    `attention items, or people who failed those or gave up their items.${full}`;
  part("#troubles").replaceChildren(...study.troubles.map((text) => element("p", {}, text)));
  part("#reach").textContent = study.reach;
  part("#download").onclick = () => download("researcher/answers.csv", study.file).catch(({ message }) => notice(message));
  if (study.authors.length && part("select").hidden) {
    const known = study.authors.map((name) => new Option(`for whoever answered as ${name}`, name));
    Object.assign(part("select"), { hidden: false }).append(new Option("for someone who did not answer", ""), ...known);
  }
  for (const show of [showCrowd, showPeople, showFlags, showItems]) show(study);
  if (study.has_judge) await showVerdicts();
  part("article").hidden = false;
}

addEventListener("hashchange", () => location.reload());
part("#invite").onclick = async (event) => {
  if (event.detail < 2) await invite({ answered_as: part("select").value });
};
part("#judge input").oninput = showVerdicts;
part("#more").onclick = () => {
  everyItem = true;
  refresh();
};

try {
  for (;;) {
    await refresh();
    do await sleep(REFRESH_MILLISECONDS);
    while (document.hidden);
  }
} catch (error) {
  const title = element("h1", {}, error.status === 401 ? "This link does not work" : "Something went wrong");
  part("main").replaceChildren(element("article", {}, title, element("p", {}, error.message)));
}
