"""Run the keyless profiles, and store each notebook in notebooks/ with the outputs of the one that shows it best."""

import argparse
import json
import re
import shutil
import sys
from pathlib import Path

import nbformat

from mapreason import m2sv, params, runner

ROOT = Path(__file__).resolve().parent.parent
# Every other notebook has most to show in quickstart.
SHOWN_IN = {
    **dict.fromkeys(["03", "04", "09", "10"], "released"),
    **dict.fromkeys(["05", "06", "07", "12", "15"], "learning"),
    **dict.fromkeys(["20", "21", "22", "23", "24"], "mapqa-quickstart"),
    "16": "cambridge",
}
BUILT_HERE = ("quickstart", "learning", "mapqa-quickstart")
MAX_BYTES = 1_500_000
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def is_tagged(cell, tag):
    return tag in cell.metadata.get("tags", [])


def is_withheld(output):
    """The runner leaves a link in place of imagery that has no licence, and that link would lead nowhere."""
    is_imagery = output.get("metadata", {}).get("mapreason", {}).get("shows") == "imagery"
    return is_imagery and not any(kind.startswith("image/") for kind in output.data)


def with_outputs(source, run):
    """The notebook at `source` with the outputs of its copy in `run`, and nothing of one machine or one moment."""
    notebook = nbformat.read(source, 4)
    executed = nbformat.read(run.data / "notebooks" / source.name, 4)
    # The runner's copy ends where the notebook stopped, and a stored notebook must be whole.
    if executed.metadata.mapreason.ending:
        sys.exit(f"{source.name} stopped early in {run.profile}: {executed.metadata.mapreason.ending}")
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    ran = [cell for cell in executed.cells if cell.cell_type == "code" and not is_tagged(cell, "injected-parameters")]
    if [cell.source for cell in code] != [cell.source for cell in ran]:
        sys.exit(f"{source.name} has changed since {run.profile} ran it; run it again")
    for number, (cell, done) in enumerate(zip(code, ran, strict=True), start=1):
        cell.execution_count, cell.outputs = number, [each for each in done.outputs if not is_withheld(each)]
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = number
    for cell in notebook.cells:
        cell.metadata = {"tags": tags} if (tags := cell.metadata.get("tags")) else {}
    notebook.metadata = METADATA
    return nbformat.from_dict(notebook)


def unsupported_numbers(finding, outputs):
    """The percentages and decimals of a finding that no output shows, as they stand or as a share."""
    shown = " ".join(
        str(each.get("data", {}).get(kind, "")) for each in outputs for kind in ("text/html", "text/plain")
    )
    values = [float(text) for text in re.findall(r"\d+(?:\.\d+)?", shown)]
    missing = []
    for text in re.findall(r"(?<![\w.])(?<!\w-)(\d+\.\d+|\d+(?=%))", finding):
        half_a_digit = 0.5001 * 10 ** -len(text.partition(".")[2])
        if not any(abs(value * scale - float(text)) <= half_a_digit for value in values for scale in (1, 100)):
            missing.append(text)
    return missing


def objections(notebook, profile, private):
    """Why this notebook may not be committed."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = json.dumps(outputs, ensure_ascii=False)
    finding = " ".join(cell.source for cell in notebook.cells if is_tagged(cell, "provenance"))
    unsupported = unsupported_numbers(finding, outputs)
    checks = {
        "it is too large": len(nbformat.writes(notebook).encode()) > MAX_BYTES,
        "it holds a warning or an error": any(each.get("name") == "stderr" or "ename" in each for each in outputs),
        "it holds a path of this machine or words of the authors' traces": any(each in text for each in private),
        f"no cell tagged provenance gives its finding in `{profile}`": f"`{profile}`" not in finding,
        f"no output shows the {', '.join(unsupported)} of its finding": unsupported,
    }
    return [objection for objection, applies in checks.items() if applies]


def left_over(profile):
    """The profile's figures that its notebooks no longer make. A run deletes none, so they would be committed stale."""
    run = params.load(profile)
    records = [json.loads(path.read_bytes()) for path in run.data.glob("records/[0-9]*.json")]
    made = {Path(figure).name for record in records for figure in record["figures"]}
    return sorted(path for path in run.figures.iterdir() if path.name not in made and path.stem != "leaderboard")


def finished_with_photographs(out):
    """The `cambridge` run under `out`. Its photographs do not ship with the project, so it is not run from here."""
    run = params.load("cambridge", out=out.absolute())
    if not (run.figures / "photographs.csv").is_file():
        sys.exit(f"{out} has no results of notebook 16; run the profile `cambridge` with that --out")
    return run


def copy_figures(run):
    """Only notebook 16's charts, since the others show the photographs or are drawn from where they were taken."""
    shutil.rmtree(target := ROOT / "figures" / run.profile, ignore_errors=True)
    target.mkdir(parents=True)
    for path in [*run.figures.glob("16_*"), *run.figures.glob("photographs.*")]:
        if path.stem != "16_twins":
            shutil.copy(path, target)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", help="a folder or address of the authors' files, in place of the profile's")
    parser.add_argument("--photographs", type=Path, help="the --out of a finished `cambridge` run, for notebook 16")
    options = parser.parse_args()
    with_photographs = options.photographs and finished_with_photographs(options.photographs)
    # Notebook 07 of `learning` reads the results of these.
    for profile in params.load("learning", lessons=None).lessons.other_seeds:
        seed = profile.rpartition("-")[2]
        runner.run("learning", "01,02,05,06,07", [f"profile={profile}", f"seed={seed}", "lessons.other_seeds=[]"])
    for profile in BUILT_HERE:
        runner.run(profile)
    runner.run("quickstart", "00")
    runner.run("released", changes=[f"release={json.dumps(options.release)}"] if options.release else [])
    if files := [path for profile in (*BUILT_HERE, "released") for path in left_over(profile)]:
        sys.exit("No notebook made these; delete them, or mend what is stale:\n" + "\n".join(map(str, files)))

    traces = m2sv.read_scores(params.load("released").data).raw
    passages = {found[0] for raw in traces if (found := re.search(r"[\w ,]{60}", raw))}
    private = {str(ROOT), f"{Path.home()}/", sys.prefix, *passages}
    if with_photographs:
        private.add(str(with_photographs.out))
    ready = {}
    for source in sorted(ROOT.glob("notebooks/*.ipynb")):
        profile = SHOWN_IN.get(source.name[:2], "quickstart")
        run = with_photographs if profile == "cambridge" else params.load(profile)
        if not run:
            continue
        ready[source] = with_outputs(source, run)
        if found := objections(ready[source], profile, private):
            sys.exit(f"{source.name} was not published: {'; '.join(found)}")
    for source, notebook in ready.items():
        nbformat.write(notebook, source)
    if with_photographs and with_photographs.out != ROOT:
        copy_figures(with_photographs)
    print(f"Stored the outputs of {len(ready)} notebooks.")


if __name__ == "__main__":
    main()
