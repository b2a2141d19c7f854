// The item viewer: its filters, search and keys. It follows picture.js and item.js.

const [LISTED, KEPT_PARTS] = [100, 8];
const RELATIONS = { "only run right": [RIGHT, WRONG], "only other right": [WRONG, RIGHT] };

/** Fills `root`, and takes keys from `keyboard`. Returns a function that goes to another state. */
function mount(root, keyboard, state, source) {
  const parts = new Map(); // the one used longest ago comes first
  const [notice, count, filters] = [
    element("p", { className: "notice", role: "alert", hidden: true }),
    element("output", {}),
    element("div", "filters"),
  ];
  const [list, stage] = [element("nav", { className: "list", ariaLabel: "Items" }), element("article", "item")];
  const [back, next] = [button("←", "Previous item", () => show(at - 1)), button("→", "Next item", () => show(at + 1))];
  const more = element("button", { className: "more", onclick: () => bar.classList.toggle("open") }, "Filters");
  const bar = element("div", "bar", element("div", "steps", back, count, next), more, filters);
  root.classList.add("viewer");
  root.replaceChildren(
    ...(source.warning ? [element("p", "notice", source.warning)] : []),
    bar,
    notice,
    element("div", "body", list, stage),
  );
  const controls = {};
  let [index, pattern, searching] = [null, null, ""];
  let [matches, at] = [[], -1]; // the places of the items that pass, and which of those is in view
  let [filtering, showing] = [0, 0]; // so that work which has been overtaken can tell

  const tell = (text) => Object.assign(notice, { hidden: !text, textContent: text });
  const report = () => source.changed(Object.fromEntries(Object.entries(state).filter(([, value]) => value)));
  const takeKeys = () => root.focus({ preventScroll: true });
  const runNamed = (name) => index.runs.find((run) => run.name === name);
  const members = (key, value) => new Map(index.facets.find((facet) => facet.key === key).values).get(value) ?? [];

  async function load(place) {
    const number = Math.floor(place / index.partSize);
    const part = parts.get(number) ?? source.part(String(number));
    parts.delete(number);
    parts.set(number, part);
    if (parts.size > KEPT_PARTS) parts.delete(parts.keys().next().value);
    return (await part)[place % index.partSize];
  }

  function passing() {
    const [run, other] = [runNamed(state.run), runNamed(state.against)];
    const runs = run
      ? [run]
      : index.runs.some((each) => each.isModel)
        ? index.runs.filter((each) => each.isModel)
        : index.runs;
    const wanted = state.outcome === "mixed" ? RIGHT | WRONG : 1 << OUTCOMES.indexOf(state.outcome);
    const among = (places) => Set.prototype.has.bind(new Set(places));
    const differ = (one, place) =>
      one.choices[place] && other.choices[place] && one.choices[place] !== other.choices[place];
    const [ours, theirs] = RELATIONS[state.relation] ?? [];
    const only = (one, place) => (one.outcomes[place] & 3) === ours && (other.outcomes[place] & 3) === theirs;
    const tests = [
      run && ((place) => run.outcomes[place]),
      state.outcome && ((place) => runs.some((each) => (each.outcomes[place] & wanted) === wanted)),
      other && ((place) => runs.some((each) => (ours ? only : differ)(each, place))),
      state.tag &&
        among(
          new Map(index.tags)
            .get(state.tag)
            .filter(([name]) => !run || name === run.name)
            .map(([, place]) => place),
        ),
      ...index.facets.map(({ key }) => state[key] && among(members(key, state[key]))),
    ].filter(Boolean);
    return [...index.ids.keys()].filter((place) => tests.every((test) => test(place)));
  }

  /** After the control `name` has changed, the data set follows the run, and what a data set lacks is dropped. */
  function following(wanted, name) {
    if (!wanted.dataset) return wanted;
    const wasAsked = (run, dataset) => members("dataset", dataset).some((place) => runNamed(run).outcomes[place]);
    if (name === "run" && wanted.run && !wasAsked(wanted.run, wanted.dataset))
      wanted.dataset = [...controls.dataset.options].find(({ value }) => wasAsked(wanted.run, value)).value;
    if (wanted.dataset === state.dataset) return wanted;
    const inside = new Set(members("dataset", wanted.dataset));
    for (const key of ["run", "against"]) if (wanted[key] && !wasAsked(wanted[key], wanted.dataset)) wanted[key] = "";
    for (const { key } of index.facets)
      if (!members(key, wanted[key]).some((place) => inside.has(place))) wanted[key] = "";
    return wanted;
  }

  /** Apply the filters. If the item in view does not pass them, the first that does is shown. */
  async function filter(isLinked) {
    const [mine, wanted, lost] = [++filtering, state.item, []];
    for (const [name, control] of Object.entries(controls)) {
      control.value = state[name] ?? "";
      if (state[name] && control.value !== state[name]) {
        lost.push(`${name} “${state[name]}”`);
        control.value = state[name] = "";
      }
      control.classList.toggle("set", Boolean(state[name]));
    }
    controls.relation.parentNode.hidden = !state.against;
    const inside = new Set(members("dataset", state.dataset));
    for (const { key, values } of index.facets.filter(({ key }) => key !== "dataset"))
      controls[key].parentNode.hidden =
        inside.size > 0 && !state[key] && !values.some(([, places]) => places.some((place) => inside.has(place)));
    if (wanted && !index.ids.includes(wanted)) lost.push(`item “${wanted}”`);
    tell(lost.length ? `These results have no ${lost.join(", and no ")}.` : "");
    const [passed, sought] = [passing(), state.search?.trim()];
    pattern = sought
      ? new RegExp(`(${sought.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+")})`, "i")
      : null;
    [matches, at] = [pattern ? [] : passed, -1];
    const awaited = passed.find((place) => index.ids[place] === wanted) ?? -1;
    const settle = () => show(Math.max(0, matches.indexOf(awaited)));
    for (const [done, place] of pattern ? passed.entries() : []) {
      const { replies } = await load(place);
      if (mine !== filtering) return;
      const searched = replies.filter(
        (reply) => !state.run || [state.run, state.against].includes(index.runs[reply.run].name),
      );
      if (
        index.ids[place] === sought ||
        searched.some((reply) => words(reply).some((text) => pattern.test(text ?? "")))
      )
        matches.push(place);
      searching = `, searched ${Math.floor((100 * done) / passed.length)}%`;
      if (at < 0 && matches.length && place >= awaited) settle();
      else if (done % index.partSize === 0) tally();
    }
    searching = "";
    if (isLinked && wanted && !lost.length && !matches.includes(awaited))
      tell(`Item “${wanted}” does not pass this link's filters.`);
    if (at < 0) settle();
    else tally();
  }

  function tally() {
    count.textContent = `${Math.min(at + 1, matches.length).toLocaleString("en")} of ${matches.length.toLocaleString("en")}${searching}`;
    // A disabled button would drop the focus, and the keys with it.
    [back.ariaDisabled, next.ariaDisabled] = [at <= 0, at >= matches.length - 1];
    const first = Math.max(0, Math.floor(at / (LISTED / 2) - 0.5) * (LISTED / 2));
    const strip = (place) =>
      index.runs
        .filter((run) => run.outcomes[place])
        .map((run) =>
          element("i", { className: tone(run.outcomes[place]), title: `${run.name}: ${named(run.outcomes[place])}` }),
        );
    list.replaceChildren(
      ...matches
        .slice(first, first + LISTED)
        .map((place, row) =>
          element(
            "button",
            { type: "button", tabIndex: -1, ariaCurrent: first + row === at, onclick: () => pick(first + row) },
            index.ids[place],
            element("span", "strip", strip(place)),
          ),
        ),
    );
    const row = list.children[at - first];
    if (row)
      list.scrollTop = Math.min(
        row.offsetTop,
        Math.max(list.scrollTop, row.offsetTop + row.offsetHeight - list.clientHeight),
      );
  }

  function pick(position) {
    takeKeys(); // The list is about to be replaced, and the focus would be lost with it.
    show(position);
  }

  async function show(position) {
    const [mine, place] = [++showing, matches[(at = Math.max(0, Math.min(position, matches.length - 1)))]];
    state.item = index.ids[place];
    tally();
    report();
    const item = place === undefined ? null : await load(place).catch((error) => void tell(error.message));
    if (mine !== showing) return;
    if (stage.contains(root.getRootNode().activeElement)) takeKeys();
    stage.replaceChildren(
      ...(item
        ? itemView(source, index, item, state.item, state, pattern)
        : [element("p", "lost", "No item matches.")]),
    );
  }

  function addControl(name, label, options, any = "any") {
    const choices = options && [
      element("option", { value: "" }, any),
      options.map((value) => element("option", { value }, value)),
    ];
    const control = (controls[name] = options
      ? element("select", { name }, choices)
      : element("input", { name, type: "search" }));
    control.oninput = () => go(following({ ...state, [name]: control.value }, name), false);
    filters.append(
      element("label", { hidden: options?.length < (name === "dataset" ? 2 : 1) }, element("span", {}, label), control),
    );
    control.ariaLabel = label;
  }

  root.tabIndex = -1;
  keyboard.addEventListener("keydown", (event) => {
    const [target] = event.composedPath();
    if (event.key === "Escape" || (event.key === "Enter" && target === controls.search)) return takeKeys();
    const isPanning =
      target.className === "pane" && event.key.startsWith("Arrow") && target.scrollWidth > target.clientWidth;
    if (!index || event.ctrlKey || event.metaKey || event.altKey || isPanning || target.tagName === "INPUT") return;
    const step = { ArrowLeft: -1, k: -1, ArrowRight: 1, j: 1, Home: -Infinity, End: Infinity }[event.key];
    if (step) show(at + step);
    else if (event.key === "/") {
      bar.classList.add("open");
      controls.search.focus();
    } else if (event.key === "m") root.classList.toggle("unmarked");
    else return;
    event.preventDefault();
  });

  const ready = source.part("index").then((loaded) => {
    index = loaded;
    const names = index.runs.map((run) => run.name);
    addControl("run", "Run", names);
    addControl("outcome", "Outcome", [...OUTCOMES, "mixed"]);
    addControl("against", "Disagrees with", names, "(off)");
    addControl("relation", "How", Object.keys(RELATIONS), "in any way");
    for (const { key, title, values } of index.facets)
      addControl(
        key,
        title,
        values.map(([value]) => value),
      );
    addControl(
      "tag",
      "Failure tag",
      index.tags.map(([mode]) => mode),
    );
    addControl("search", "Search replies");
  });
  function go(wanted, isLinked = true) {
    state = { ...wanted };
    ready.then(() => filter(isLinked)).catch((error) => tell(error.message));
  }
  go(state);
  return go;
}
