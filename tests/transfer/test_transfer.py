"""Other benchmarks: lmms-eval's command and result files, and any data set through our own loop."""

import io
import json
import multiprocessing
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from fake_servers import completion, serving
from PIL import Image

from mapreason import InputError, evaluation, tasks, transfer
from mapreason._io.files import fingerprint

# Written by lmms-eval 0.7.3 for the tiny Qwen3-VL on a local task, and trimmed.
REAL_RESULTS = Path(__file__).parents[1] / "support" / "lmms_eval_results.json"


def test_a_real_result_file_gives_its_scores_and_not_their_errors():
    table = transfer.read_lmms_results(REAL_RESULTS)
    assert table.to_dict("records") == [{"task": "colours", "metric": "exact_match", "value": 0, "n": 8}]


@pytest.mark.parametrize("text", ["<html>", "[]", '{"results": [{"id": 1}]}', '{"results": {}}'])
def test_another_file_is_refused_by_name(tmp_path, text):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(InputError, match=r"other\.json"):
        transfer.read_lmms_results(tmp_path / "other.json")


def test_lmms_eval_runs_once_for_each_model_and_task_and_a_silent_failure_is_noticed(tmp_path):
    python, calls, weights = tmp_path / "python", tmp_path / "calls", tmp_path / "weights"
    python.write_text(f"""#!{sys.executable}
import os, shutil, sys
given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
print(given["--tasks"], given["--model_args"], file=open({str(calls)!r}, "a"))
if given["--tasks"] == "colours":
    os.makedirs(given["--output_path"] + "/model")
    shutil.copy({str(REAL_RESULTS)!r}, given["--output_path"] + "/model/20260101_results.json")
else:
    print("ValueError: no such task\\nDone")
""")
    python.chmod(0o755)
    weights.mkdir()
    settings = transfer.LmmsEval(python=str(python), tasks=["colours"], model_args={"max_pixels": 9})
    for content in ("one", "one", "two"):
        (weights / "model.safetensors").write_text(content)
        assert len(transfer.run_lmms_eval(weights, settings, tmp_path)) == 1
    assert calls.read_text().splitlines() == [f"colours pretrained={weights},max_pixels=9"] * 2
    with pytest.raises(RuntimeError, match="no result for mme: ValueError: no such task"):
        transfer.run_lmms_eval(weights, settings.model_copy(update={"tasks": ["mme"]}), tmp_path)
    with pytest.raises(InputError, match=r"transfer\.lmms_eval\.python: there is no"):
        transfer.run_lmms_eval(weights, transfer.LmmsEval(python="nowhere/python"), tmp_path)


@pytest.mark.parametrize(
    ("task", "model_args", "is_simple"),
    [("mindcube_full", {}, True), ("mmmu_val", {"max_pixels": 9}, True), ("mmmu_val", {}, False)],
)
def test_mindcube_and_pixel_limits_get_the_wrapper_that_sends_and_limits_images(tmp_path, task, model_args, is_simple):
    (python := tmp_path / "python").write_text(f"""#!/bin/sh
echo "$@" > '{tmp_path}/call'
cp '{REAL_RESULTS}' '{tmp_path}'/lmms-eval-*/
""")
    python.chmod(0o755)
    transfer.run_lmms_eval(
        tmp_path, transfer.LmmsEval(python=str(python), tasks=[task], model_args=model_args), tmp_path
    )
    assert ("--force_simple" in (tmp_path / "call").read_text().split()) == is_simple
    # What the other wrapper scored is reused only where it was right.
    asked = {"wrapper": "qwen3_vl", "model_args": model_args, "limit": None}
    earlier = fingerprint([evaluation.weights_version(tmp_path), asked, []], task)
    assert (tmp_path / f"lmms-eval-{earlier[:12]}").exists() != is_simple


@pytest.fixture
def questions(tmp_path):
    Image.new("RGB", (8, 8), "red").save(tmp_path / "red.png")

    def read(rows, **given):
        lines = [json.dumps({"image": "red.png", "question": f"Q{i}"} | row) for i, row in enumerate(rows)]
        (tmp_path / "set.jsonl").write_text("\n".join(lines))
        return tasks.load(tasks.TransferSet(name="Set", path=str(tmp_path / "set.jsonl"), **given), tmp_path)

    return read


def scored(task, replies, folder):
    with serving(lambda request: replies[int(request.prompt.split()[0][1:])]) as server:
        return tasks.evaluate(evaluation.OpenAIModel(model="m", base_url=server.url), task, folder)


def test_an_answer_may_be_a_letter_a_choice_or_its_place(questions, tmp_path):
    rows = [{"choices": ["red", "blue", "green"], "answer": answer} for answer in ("b", "(B)", "blue", 1)]
    task = questions(rows, options="choices")
    assert set(task.items.answer) == {"B"} and "A. red\nB. blue\nC. green" in task.items.asked[0]
    replies = [completion(r"\boxed{B}"), completion("Answer: C"), completion("Hm"), completion("B", finish="length")]
    scores = scored(task, replies, tmp_path)
    assert list(scores.correct) == [True, False, False, False] and set(scores.chance) == {1 / 3}
    assert scores.cluster.nunique() == 1


def test_free_answers_match_as_text_or_as_numbers_within_the_tolerance(questions, tmp_path):
    cases = [
        ("Yes", r"Final answer: \boxed{\text{yes}}", True),
        ("no", "I think not.\nNo.", True),
        ("no", "I do not know", False),
        (1200, "The answer is 1,250.", True),
        (2.0, r"The answer is 2, or rather \boxed{2.5}", False),
        (0, "0.0", True),
    ]
    task = questions([{"answer": answer} for answer, *_ in cases], tolerance=0.1)
    scores = scored(task, [completion(reply) for _, reply, _ in cases], tmp_path)
    assert list(scores.correct) == [right for *_, right in cases]


def test_a_prompt_file_may_use_any_column_whose_text_stays_text(questions, tmp_path):
    (tmp_path / "prompt.txt").write_text(r"{Scene Map} {question} \boxed{letter}")
    task = questions([{"answer": "x", "scene_map": r"{question}\1"}], prompt=tmp_path / "prompt.txt")
    assert task.items.asked[0] == r"{question}\1 Q0 \boxed{letter}"


@pytest.mark.parametrize(
    ("row", "given", "message"),
    [
        ({"label": "A"}, {}, "answer. It has image, question, label.*`answer: label`"),
        ({"answer": None}, {}, "row 1: it has no answer"),
        ({"answer": 1, "c": [1, 2]}, {"options": "c"}, "more than one of its options"),
        ({"answer": "E", "c": "x|y"}, {"options": "c"}, "none of its options"),
        ({"answer": "yes"}, {"scoring": "letters"}, "needs answers that are letters"),
    ],
)
def test_a_bad_row_is_refused_by_number(questions, row, given, message):
    with pytest.raises(InputError, match=message):
        questions([row], **given)


def test_a_spreadsheet_and_a_hub_folder_give_the_same_questions(questions, tmp_path):
    import datasets

    png = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(png, "PNG")
    rows = [
        {"views": [{"bytes": png.getvalue(), "path": None}] * 2, "query": f"Q{i}", "gt": "AB"[i % 2]} for i in range(9)
    ]
    hub = datasets.Dataset.from_list(rows).cast_column("views", datasets.List(datasets.Image()))
    for split in ("train", "test"):
        hub.to_parquet(tmp_path / f"hub/data/{split}-00000-of-00001.parquet")
    lines = ["My set", "Query;GT;Left;Right", *(f"{row['query']};{row['gt']};red.png;red.png" for row in rows)]
    (tmp_path / "set.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")

    def read(path, **given):
        settings = tasks.TransferSet(name="Set", path=str(path), question="query", answer="gt", limit=4, **given)
        table = tasks.load(settings, tmp_path).items
        return table.assign(images=[[path.read_bytes() for path in each] for each in table.images]).drop(
            columns="cluster"
        )

    from_hub = read(tmp_path / "hub", images="views", split="test")
    assert from_hub.equals(read(tmp_path / "set.csv", images=["left", "right"]))
    assert len(from_hub) == 4 and from_hub.images[0] == [png.getvalue()] * 2
    with pytest.raises(InputError, match="set `split` to one of"):
        read(tmp_path / "hub", images="views")


def test_data_sets_open_from_awkward_paths_and_damaged_or_empty_ones_are_named(tmp_path):
    import datasets

    folder = tmp_path / "Études [1] *"
    (folder / "hub/data").mkdir(parents=True)
    rows = pd.DataFrame({"image": [None], "question": "Q", "answer": "yes"})
    datasets.Dataset.from_pandas(rows).save_to_disk(tmp_path / "saved")
    (tmp_path / "saved").rename(folder / "saved")

    def read(name):
        return tasks.load(tasks.TransferSet(name="Set", path=str(folder / name)), tmp_path).items

    for content in (rows[:0].to_parquet(), rows.to_parquet()[:-9], b""):
        (folder / "set.parquet").write_bytes(content)
        with pytest.raises(InputError, match=r"^Set: .*set\.parquet"):
            read("set.parquet")
    rows.to_parquet(folder / "set.parquet")
    assert list(read("saved").answer) == list(read("set.parquet").answer) == ["yes"]
    rows.to_parquet(folder / "hub/data/test-00000-of-00001.parquet")
    with pytest.raises(InputError, match="a folder whose path holds"):
        read("hub")


def test_lmms_eval_that_outlives_its_caller_is_not_started_twice_and_its_result_counts(tmp_path):
    python, started, go_on = tmp_path / "python", tmp_path / "started", tmp_path / "go-on"
    python.write_text(f"""#!/bin/sh
echo >> '{started}'
until [ -e '{go_on}' ]; do sleep 0.02; done
cp '{REAL_RESULTS}' '{tmp_path}'/lmms-eval-*/ && cd '{tmp_path}'/lmms-eval-* && touch z_torn_results.json done
""")
    python.chmod(0o755)
    arguments = (tmp_path, transfer.LmmsEval(python=str(python), tasks=["colours"]), tmp_path)
    caller = multiprocessing.get_context("fork").Process(target=transfer.run_lmms_eval, args=arguments)
    caller.start()
    try:
        while caller.is_alive() and not started.exists():
            time.sleep(0.02)
        caller.kill()
        while caller.is_alive():
            time.sleep(0.02)
        with pytest.raises(InputError, match="another process"):
            transfer.run_lmms_eval(*arguments)
    finally:
        go_on.touch()
    while not any(tmp_path.glob("*/done")):
        time.sleep(0.02)
    assert len(transfer.run_lmms_eval(*arguments)) == 1 and started.read_text() == "\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("Q0 Which?\nA. left\nB. right\nC. up\nD. down", 4),
        ("Q0 Which? (A) left (B) right (C) up", 3),
        ("Q0 Which?\nOptions: A: red, B: blue, C: vitamin D. Or none", 3),
        ("Q0 Seen from point A. Which?\nA) left\nB) right\nC) nan\nD) ", 2),
    ],
)
def test_options_are_those_that_the_question_lists(questions, tmp_path, text, count):
    task = questions([{"question": text, "answer": "A"}])
    scores = scored(task, [completion(r"\boxed{B}")], tmp_path)
    assert (task.items.options[0], scores.pred[0], scores.chance[0]) == (list("ABCD"[:count]), "B", 1 / count)


def test_neither_options_nor_the_kind_of_answer_depend_on_the_sample(questions):
    rows = [{"answer": "A"}] * 50
    assert questions([*rows, {"answer": "D"}], limit=2).items.options.tolist() == [list("ABCD")] * 2
    assert questions([*rows, {"answer": "a cat"}], limit=2).kind == "text"
    assert questions(rows, n_options=5).items.options[0] == list("ABCDE")


def test_replies_keyed_by_the_sampled_answers_are_not_bought_again(questions, tmp_path):
    task = questions([{"question": "Q0 A. x B. y C. z", "answer": "B", "id": "theirs", "split": "dev"}])
    stored = {
        "id": "1",
        "prompt": 'Q0 A. x B. y C. z\n\nEnd with "Final answer: \\boxed{X}", where X is the answer alone.',
        "images": [tmp_path / "red.png"],
        "options": ["A", "B"],
        "answer_prefix": "Final answer: \\boxed{",
    }
    with serving(lambda request: completion(r"\boxed{C}")) as server:
        model = evaluation.OpenAIModel(model="m", base_url=server.url)
        evaluation.evaluate(model, pd.DataFrame([stored]), tmp_path / "transfer" / "predictions")
        scores = tasks.evaluate(model, task, tmp_path)
    assert len(server.seen) == 1 and scores.pred[0] == "C"


def test_a_task_that_needs_a_hub_token_says_so_first_and_the_token_stays_out_of_the_log(tmp_path, monkeypatch):
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(tmp_path / "no token"))
    python, tasks = tmp_path / "env/bin/python", tmp_path / "env/lib/python3.11/site-packages/lmms_eval/tasks"
    for folder in (python.parent, tasks):
        folder.mkdir(parents=True)
    python.write_text('#!/bin/sh\necho "Error: [$HF_TOKEN] ${#HUGGING_FACE_HUB_TOKEN}"')
    python.chmod(0o755)
    (tasks / "_template").write_text("dataset_kwargs:\n  token: True\nprocess: !function utils.process")
    (tasks / "gated.yaml").write_text("task: gated\ninclude: _template")
    (tasks / "open.yaml").write_text("task: open")
    (tasks / "both.yaml").write_text("group: both\ntask: [open, gated]")
    settings = transfer.LmmsEval(python=str(python), tasks=["open", "both", "mme"])
    with pytest.raises(InputError, match=r"loads both and mme only with.*HF_TOKEN"):
        settings.check()
    with pytest.raises(InputError, match="HF_TOKEN"):
        transfer.run_lmms_eval(tmp_path, settings, tmp_path)
    assert not any(tmp_path.glob("lmms-eval-*"))
    monkeypatch.setenv("HF_TOKEN", "made-up")
    settings.check()
    with pytest.raises(RuntimeError, match=r"Error: \[\] 7"):
        transfer.run_lmms_eval(tmp_path, settings, tmp_path)
