"""A tiny run that leaves a file of every stored format, and what a later release must find in those files.

Run as a script from a checkout of a release, this fills a given FOLDER that holds only a profile.yml. Every
reply, answer and photograph in it is made up. Never write a folder under tests/stored/ again: add one.
"""

import gzip
import json
import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import fake_imagery
import numpy as np
import pandas as pd
import yaml
from fake_servers import completion, serving
from study_support import Visitor

import mapreason
from mapreason import m2sv, params, study, tasks, training, transfer

REPOSITORY = Path(__file__).parents[2]
EXTRACTS = {"test": REPOSITORY / "data/test.osm.pbf"}
# An address is part of a fingerprint, so it cannot hold a free port. `through` sends it to a stand-in.
ADDRESS = "http://stand-in.invalid"
TRACE = "The tall house is on the left of the view, and on the map it is to the left of this arrow too. So it must be"
PACKED_ABOVE_BYTES = 8000


@contextmanager
def through(server):
    """Make `server` the proxy for every request."""
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), server.url) | {"no_proxy": ""}
    with mock.patch.dict(os.environ, fake_imagery.ENVIRONMENT | proxies | {k.upper(): v for k, v in proxies.items()}):
        yield server


def profile(folder):
    return params.load(**yaml.safe_load((folder / "profile.yml").read_text()), out=folder)


def items(folder):
    return m2sv.built_items(folder, seed=0)


def errors(folder):
    return m2sv.errors_to_tag(m2sv.read_scores(folder, ["zero_shot"]), items(folder), per_run=1)


def student(folder):
    return profile(folder).student.model_copy(update={"model": str(folder / "base")})


def tuned(folder):
    examples, _ = m2sv.training_items(folder, seed=0)
    rows = m2sv.Prompt().requests(examples).assign(completion=examples.completion, answer=examples.answer)
    taught = rows.dropna(subset="completion")
    return training.sft(student(folder), taught, taught.iloc[:0], profile(folder).sft, folder / "training"), rows


def rewarded(folder):
    first, rows = tuned(folder)
    return training.grpo(first.checkpoints[1], rows, m2sv.reward, profile(folder).rl, folder / "training")


def columns(table, *names):
    return json.loads(table[list(names or table)].to_json(orient="records"))


# Each of these opens one format, or does the work that is stored in it, and returns what it found.


def blueprint(folder):
    return columns(m2sv.read_blueprint(folder / "blueprint.jsonl"))


def dataset(folder):
    imagery = m2sv.RenderedImagery(EXTRACTS, profile(folder).rendering)
    built = m2sv.build_dataset(folder / "blueprint.jsonl", imagery, folder / "dataset")
    names = built.assign(**{name: [path.name for path in built[name]] for name in ("image_map", "image_sv")})
    return built.attrs, columns(names, "id", "split", "image_map", "image_sv", "options", "answer", "credit")


def predictions(folder):
    scores = m2sv.combine(m2sv.evaluate(model, items(folder), folder) for model in profile(folder).models)
    return columns(scores, "run", "id", "raw", "reasoning", "pred", "output_tokens", "dollars", "reused")


def scores(folder):
    return columns(m2sv.read_scores(folder))


def annotations(folder):
    return columns(study.scores(m2sv.ArrowTask(items(folder)), folder), "run", "id", "pred", "seconds")


def traces(folder):
    return columns(m2sv.training_items(folder, seed=0)[0], "id", "split", "completion")


def training_runs(folder):
    runs = (tuned(folder)[0], rewarded(folder))
    return [(run.folder.name, run.reused, [*run.checkpoints], run.checksums, columns(run.history)) for run in runs]


def variants(folder):
    return columns(m2sv.score_variants(folder, items(folder)), "run", "training", "id", "raw", "reused")


def matcher(folder):
    examples = m2sv.read_dataset(folder / "dataset").query("split == 'train'")
    latest = m2sv.Matcher.latest(folder)
    trained = m2sv.Matcher.train(examples, folder, steps=1)
    replies = m2sv.evaluate(trained, items(folder), folder)
    return latest == trained, trained.weights.name, trained.training(), columns(replies, "id", "raw", "reused")


def probes(folder):
    run = profile(folder)
    plain = m2sv.evaluate(run.models[-1], items(folder).head(run.probes.items), folder)
    copies = mapreason.evaluate(run.models[-1], m2sv.Probes(items(folder), folder, run.probes).task(), folder)
    return columns(pd.concat([plain.assign(probe="plain", choice=plain["pred"]), copies]), "probe", "choice", "reused")


def tags(folder):
    by_model = m2sv.tag_by_model(profile(folder).failures.taggers[0], errors(folder), folder)
    return columns(pd.concat([by_model, m2sv.tags_by_people(errors(folder), folder)]), "case", "tagger", "tags")


def other_benchmarks(folder):
    run = profile(folder)
    settings = run.transfer.datasets[0].model_copy(update={"path": str(folder / "questions.csv")})
    task = tasks.load(settings, folder)
    task.logs = "transfer"  # Where this run was stored.
    replies = tasks.evaluate(run.models[-1], task, folder)
    results = transfer.run_lmms_eval(folder / "base", run.transfer.lmms_eval, folder / "transfer")
    return columns(replies, "id", "pred", "correct", "reused"), columns(results)


def downloads(folder):
    """Paid images, cut again from the cache alone."""
    run = profile(folder)
    with tempfile.TemporaryDirectory() as elsewhere:
        m2sv.write_blueprint(m2sv.read_blueprint(folder / "blueprint.jsonl")[:1], one := Path(elsewhere, "one.jsonl"))
        photographs = m2sv.Photographs(run.imagery, folder / "downloads", run.rendering)
        needed = m2sv.estimate(one, photographs, elsewhere).requests
        return needed, columns(m2sv.build_dataset(one, photographs, elsewhere), "id", "sv_pano_id", "sv_date")


FORMATS = [
    *(blueprint, dataset, predictions, scores, annotations, traces, training_runs, variants, matcher, probes, tags),
    *(other_benchmarks, downloads),
]


def unpack(stored, folder):
    shutil.copytree(stored, folder)
    for path in list(folder.rglob("*.gz")):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    return folder


def _respond(request):
    tag = json.dumps({"tags": [{"mode": "Left-right swap", "quote": "on the left of the view"}]})
    return completion(tag if "<trace>" in request.prompt else rf"{TRACE} \boxed{{A}}", reasoning="Looking.")


def _answer(task, database, response):
    with study.serve(task, database, study.Study(port=0), 0) as server:
        visitor = Visitor(server.url, "Made up")
        assert visitor.answer(visitor.deal(), response).status == 200


def _tidy(folder):
    """Remove what no release reads of a finished run, and this machine's paths."""
    for pattern in ("**/.lock", "**/*.log", "**/*_results.json", "training/**/*.md", "**/*.pt*", "**/*.bin"):
        for path in list(folder.glob(pattern)):
            path.unlink()
    for path in folder.glob("training/*/checkpoint-*/*.json"):
        path.write_text(path.read_text().replace(f"{folder}/", ""))


def _coarse(weights):
    """Weights of a few values, which pack into a tenth of the room."""
    return {name: np.asarray(np.round(each * 16) / 16, each.dtype) for name, each in weights.items()}


def _write_benchmark(folder):
    sampled, _ = m2sv.sample(EXTRACTS, m2sv.Sampling(items_per_junction="one"))
    wrong_if_a = sampled.query("split == 'test' and answer != 'A'").head(2)
    m2sv.write_blueprint(pd.concat([wrong_if_a, sampled.query("split == 'train'").head(2)]), folder / "blueprint.jsonl")
    dataset(folder)
    asked = m2sv.combine(m2sv.evaluate(model, items(folder), folder) for model in profile(folder).models)
    m2sv.save_scores(asked, folder, "zero_shot")
    form = study.form_for(m2sv.ArrowTask(items(folder)), study.Study(practice=0), folder)
    _answer(form, folder / "annotations.sqlite", "B")
    _answer(m2sv.tagging_task(errors(folder)), folder / "tags.sqlite", {"Symmetry trap": "tall house"})
    (folder / "questions.csv").write_text(
        f"image,question,answer\n{items(folder).image_map[0].relative_to(folder)},?,A\n"
    )


def _write_models(folder):
    from safetensors.numpy import load_file, save_file
    from tiny_model import build_tiny_qwen

    from mapreason.m2sv import matcher_network

    def coarse_fit(*arguments, fit=matcher_network.fit):
        weights, losses = fit(*arguments)
        return _coarse(weights), losses

    base = build_tiny_qwen(folder / "base", width=16, layers=1) / "model.safetensors"
    save_file(_coarse(load_file(base)), base, {"format": "pt"})
    settings = profile(folder).traces
    gathered, _ = m2sv.gather_traces(settings, folder, 0, held_out=[])
    m2sv.save_traces(m2sv.choose_traces(gathered, [], settings, 0), folder)
    m2sv.set_variant(folder, "Base", student(folder))
    for name, train in {"SFT": lambda folder: tuned(folder)[0], "SFT+RL": rewarded}.items():
        m2sv.set_variant(folder, name, train(folder).checkpoints[1])
        _tidy(folder)
    with mock.patch.object(matcher_network, "fit", coarse_fit):
        matcher(folder)


def _lmms_eval(command, **_):
    output = command[command.index("--output_path") + 1]
    shutil.copy(REPOSITORY / "tests/support/lmms_eval_results.json", Path(output, "made_results.json"))


def write(folder):
    with fake_imagery.serving(fake_imagery.World()) as world, serving(_respond) as server, through(server):
        _write_benchmark(folder)
        _write_models(folder)
        with mock.patch("subprocess.run", _lmms_eval), mock.patch.object(transfer.LmmsEval, "interpreter"):
            other_benchmarks(folder)
        answer = world.answer
        world.answer = lambda address, headers: answer(address.removeprefix(ADDRESS), headers)
        with through(world):
            downloads(folder)
        for _ in ("done", "reused", "saved as reused"):
            found = {each.__name__: each(folder) for each in FORMATS}
    (folder / "found.json").write_text(json.dumps(found) + "\n")
    _tidy(folder)
    for path in [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size > PACKED_ABOVE_BYTES]:
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
        path.unlink()


if __name__ == "__main__":
    print(f"Writing with {mapreason.__file__}")
    write(Path(sys.argv[1]).absolute())
