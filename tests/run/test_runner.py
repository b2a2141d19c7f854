"""The command line, on small notebooks of the tests' own."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import filelock
import nbformat
import pandas as pd
import psutil
import pytest
from fake_servers import completion, serving

from mapreason import InputError, params
from mapreason._pipeline import execute
from mapreason._pipeline.plan import make_plan
from mapreason.cli import main

pytestmark = pytest.mark.slow
FORKS = execute.FORKS
ON_LINUX = pytest.mark.skipif(not execute.FORKS, reason="kernels are forked only on Linux")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "my {própre} project"
    (folder / "notebooks").mkdir(parents=True)
    (folder / "mine.yml").write_text("limit: 5\n")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(execute, "COMMON_MODULES", ())  # These notebooks need none.
    return folder


def write_notebook(name, *sources, tagged=True, kernel="python3"):
    cells = [nbformat.v4.new_code_cell(source) for source in ("limit = 100", *sources)]
    cells[0].metadata.tags = ["parameters"] if tagged else []
    metadata = {"kernelspec": {"name": kernel, "display_name": kernel, "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), f"notebooks/{name}.ipynb")


def outputs(project, name):
    cells = nbformat.read(project / "data/mine/notebooks" / f"{name}.ipynb", 4).cells
    return [output for cell in cells for output in cell.get("outputs", [])]


def test_a_notebook_without_a_parameters_cell_is_refused(project, capsys):
    write_notebook("01_first", "print(limit)", tagged=False)
    assert main(["run", "mine.yml"]) == 2
    assert "01_first.ipynb has no cell tagged 'parameters'" in capsys.readouterr().err
    assert not (project / "data").exists()


def test_a_misspelt_parameter_is_refused(project, capsys):
    write_notebook("01_first", "print(limit)")
    assert main(["run", "mine.yml", "--set", "limt=5"]) == 2
    assert "did you mean 'limit'" in capsys.readouterr().err


@pytest.mark.parametrize("forks", sorted({False, execute.FORKS}))
def test_parameters_arrive_in_our_own_interpreter_whatever_kernel_is_named(
    project, tmp_path, monkeypatch, capsys, forks
):
    monkeypatch.setattr(execute, "FORKS", forks)
    impostor = tmp_path / "jupyter/kernels/python3/kernel.json"
    impostor.parent.mkdir(parents=True)
    impostor.write_text(json.dumps({"argv": ["false"], "display_name": "another", "language": "python"}))
    (project / "my_helpers.py").touch()
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    bar = "from mapreason._io.errors import *\nimport time\nouter = progress(description='outer')\n"
    bar += "for _ in progress('abc', description='x'): time.sleep(0.6)"
    write_notebook(
        "01_first",
        f"import sys, my_helpers; print(limit, sys.executable == {sys.executable!r}, end='')",
        bar * (forks == FORKS),
        kernel="old-env",
    )
    assert main(["run", "mine.yml"]) == 0
    assert [output.text for output in outputs(project, "01_first")] == ["5 True"]
    index = project / "data/mine/notebooks/index.html"
    assert str(index) in capsys.readouterr().out
    assert 'href="01_first.html"' in index.read_text()


def test_a_stop_is_no_failure_and_a_failure_names_notebook_cell_and_cause(project, capsys):
    write_notebook("01_stops", "from mapreason.notebook import stop\nstop('<b>No input</b>; get it so.')", "1 / 0")
    write_notebook("02_fails", "print('fine')", "ratio = limit / 0")
    write_notebook("03_later", "print('never')")
    assert main(["run", "mine.yml"]) == 1
    printed = capsys.readouterr()
    assert "<b>No input</b>; get it so." in printed.out
    assert "02_fails.ipynb failed in cell [4], which starts: ratio = limit / 0\n  ZeroDivisionError" in printed.err
    assert len(printed.err.splitlines()) == 3
    assert [output.output_type for output in outputs(project, "01_stops")] == ["display_data"]
    folder = project / "data/mine/notebooks"
    assert sorted(path.stem for path in folder.glob("*.html")) == ["01_stops", "02_fails", "index"]
    assert "Did not finish" in (folder / "index.html").read_text()
    assert not [path for path in folder.glob("*.html") if "<b>No input" in path.read_text()]


@ON_LINUX
def test_libraries_imported_ahead_leave_each_notebook_a_new_kernel(project, monkeypatch, capfd):
    monkeypatch.setattr(execute, "COMMON_MODULES", ("pandas", "matplotlib.pyplot", "ipykernel.debugger", "missing"))
    look = """
import json, sys
ahead, names = "pandas" in sys.modules, [name for name in dir() if not name.startswith("_")]
import matplotlib.pyplot as plt, numpy as np, pandas as pd
print(json.dumps([ahead, names, pd.options.display.max_columns, np.random.rand()]))
pd.options.display.max_columns = 3
plt.plot([1, 2]);"""
    for name in ("01_first", "02_second"):
        write_notebook(name, look, "limit")
    assert main(["run", "mine.yml"]) == 0
    draws = set()
    for name in ("01_first", "02_second"):
        said, figure, last = outputs(project, name)
        ahead, names, max_columns, draw = json.loads(said.text)
        assert (ahead, max_columns, last.execution_count) == (True, 20, 4) and "image/png" in figure.data
        assert set(names) - {"In", "Out", "exit", "get_ipython", "open", "quit"} == {"json", "limit", "sys"}
        draws.add(draw)
    assert len(draws) == 2 and capfd.readouterr().err == ""


def test_the_leaderboard_is_printed_after_the_first_notebook_that_saves_it(project, monkeypatch, capsys):
    monkeypatch.setattr("mapreason.runner.as_text", lambda board: "Leaderboard")
    monkeypatch.setattr("mapreason.runner.for_people", lambda *_: pd.DataFrame({"run": ["a"]}))
    monkeypatch.setattr("mapreason._pipeline.report.write_index", lambda *_: "index.html")
    (saved := project / "figures/mine/leaderboard.csv").parent.mkdir(parents=True)
    saved.write_text("from an earlier run")
    os.utime(saved, (0, 0))
    write_notebook("01_asks")
    write_notebook("02_judges", "import pathlib; pathlib.Path('figures/mine/leaderboard.csv').touch()")
    write_notebook("03_analyses")
    assert main(["run", "mine.yml"]) == 0
    order = re.findall(r"^\[\d|^Leaderboard", capsys.readouterr().out, re.MULTILINE)
    assert order == ["[1", "[2", "Leaderboard", "[3", "Leaderboard"]


def test_a_dead_kernel_is_reported(capsys):
    write_notebook("01_dies", "import os; os._exit(9)")
    assert main(["run", "mine.yml"]) == 1
    assert "01_dies.ipynb: the kernel died" in capsys.readouterr().err


def running_until(sign):
    start = (
        "import sys, mapreason._pipeline.execute as k, mapreason.cli as c; k.COMMON_MODULES = (); sys.exit(c.main())"
    )
    command = [sys.executable, "-c", start, "run", "mine.yml"]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    while not sign.exists() and process.poll() is None:
        time.sleep(0.05)
    return process


@ON_LINUX
def test_nothing_outlives_a_killed_runner(project):
    helper = "import pathlib, subprocess; helper = subprocess.Popen(['sleep', '100']); pathlib.Path('started').touch()"
    write_notebook("01_slow", helper + "; 9 ** 9 ** 10")  # No other thread of the kernel runs during this.
    with running_until(project / "started") as process:
        started = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.communicate(timeout=30)  # All of them hold its stderr open.
    assert len(started) == 3
    _, left = psutil.wait_procs(started, timeout=0.5)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in left)
    with filelock.FileLock(project / "data/mine/.lock", blocking=False):
        pass


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_ends_the_run_after_a_slow_paid_reply_unless_pressed_again(project, presses):
    def slowly(request):
        (project / "started").touch()
        time.sleep(6 if presses == 1 else 40)
        return completion("paid for")

    write_notebook("02_later", "print('never')")
    with serving(slowly) as server:
        write_notebook(
            "01_asking",
            "import pandas; from mapreason.evaluation import OpenAIModel, evaluate\n"
            "requests = pandas.DataFrame({'id': ['a', 'b'], 'prompt': 'Well?', 'images': [[], []]})\n"
            f"evaluate(OpenAIModel(model='slow', base_url='{server.url}'), requests, 'logs')",
        )
        with running_until(project / "started") as process:
            for _ in range(presses):
                os.killpg(process.pid, signal.SIGINT)
                time.sleep(1)
            _, said = process.communicate(timeout=30)
    (log,) = project.glob("logs/*/predictions.jsonl")
    assert (process.returncode, "Traceback" in said, len(server.seen)) == (130, False, 1)
    assert ("paid for" in log.read_text()) == (presses == 1)
    assert not (project / "data/mine/notebooks/02_later.ipynb").exists()


def test_a_second_run_of_a_profile_is_refused_while_the_first_lasts(project, capsys):
    write_notebook("01_first")
    with filelock.FileLock(project / "data/mine/.lock"):
        assert main(["run", "mine.yml"]) == 2
    assert "another run" in capsys.readouterr().err


def test_init_copies_notebooks_and_profiles_and_keeps_changed_ones(project):
    assert main(["init", "new"]) == 0
    (project / "new/params/quickstart.yml").write_text("mine")
    assert main(["init", "new"]) == 0
    assert (project / "new/notebooks/01_sampling.ipynb").is_file()
    assert (project / "new/params/quickstart.yml").read_text() == "mine"


def test_the_command_line_starts_without_the_heavy_libraries():
    script = "import sys, mapreason.cli; print(sorted({'pandas', 'papermill', 'torch'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_a_profile_with_no_file_is_known_by_name_with_its_last_settings(project, capsys):
    write_notebook("01_first", "print(limit, end='')")
    (project / "mine.yml").rename(project / "base.yml")
    assert main(["run", "base.yml", "--set", "profile=mine", "limit=7"]) == 0
    assert main(["run", "mine", "--set", "seed=3"]) == 0
    assert outputs(project, "01_first")[0].text == "7"
    assert "Changed since its last run: seed." in capsys.readouterr().out
    assert params.load("mine", seed=None).seed == 3


def executed(capsys, *options):
    assert main(["run", "mine.yml", *options]) == 0
    return re.findall(r"(?m)^\[\d/\d\] (\d\d)_\w+$", capsys.readouterr().out)


def states(capsys, *options):
    assert main(["status", "mine.yml", *options]) == 0
    return dict(re.findall(r"(?m)^(\d\d)_\w+ +(.*)$", capsys.readouterr().out))


def test_a_notebook_of_your_own_is_skipped_until_a_file_that_it_names_changes(project, capsys):
    for name, text in {"numbers.txt": "1", "helper.py": "step = 1"}.items():
        (project / name).write_text(text)
    write_notebook("01_first", "import helper; _ = open('sum.txt', 'w').write(open('numbers.txt').read()[0])")
    write_notebook("02_second", "print(open('sum.txt').read())")
    assert states(capsys) == {"01": "not run", "02": "not run"} and not (project / "data").exists()
    assert executed(capsys) == ["01", "02"]
    (project / "numbers.txt").touch()
    assert states(capsys) == {"01": "current", "02": "current"} and executed(capsys) == []
    assert states(capsys, "--set", "limit=6")["02"] == "stale: `limit` has changed"

    (project / "helper.py").write_text("step = 2")
    (project / "numbers.txt").write_text("1 and more")
    assert states(capsys) == {"01": "stale: helper.py has changed; numbers.txt has changed", "02": "current"}
    assert executed(capsys) == ["01"]  # What it wrote has come out the same.
    write_notebook("02_second", "print('edited')")
    (project / "sum.txt").unlink()
    assert states(capsys)["01"] == "stale: sum.txt is gone"
    assert "the notebook has been edited" in states(capsys)["02"]


def test_force_executes_what_is_current_and_a_failed_run_is_not_current(project, capsys, monkeypatch):
    write_notebook("01_first", "import os; assert not os.path.exists('broken')")
    assert executed(capsys) == ["01"]
    (project / "broken").touch()
    monkeypatch.setattr("mapreason._pipeline.report.write_index", lambda *_: 1 / 0)
    assert main(["run", "mine.yml", "--force"]) == 1
    assert "AssertionError" in capsys.readouterr().err
    assert states(capsys) == {"01": "stale: its last run did not finish"}


def test_only_the_notebooks_that_run_need_readable_parameters(project):
    for name, source in {"01_magic": "%matplotlib inline\n!true\nlimit = 1", "02_broken": "limit = = 1"}.items():
        cell = nbformat.v4.new_code_cell(source, metadata={"tags": ["parameters"]})
        nbformat.write(nbformat.v4.new_notebook(cells=[cell]), f"notebooks/{name}.ipynb")
    assert list(make_plan("mine.yml", only="01").steps.values()) == [{"limit": 5}]
    with pytest.raises(InputError, match=r"02_broken\.ipynb: cannot read"):
        make_plan("mine.yml")


@pytest.mark.parametrize(
    ("text", "advice"), [("notebooks: [010]", "write 10"), ("seed: 0012", "write 12"), ("seed: 1:30", "in quotes")]
)
def test_a_number_that_yaml_would_read_in_another_base_is_refused(project, text, advice):
    write_notebook("08_other")
    (project / "mine.yml").write_text(text)
    with pytest.raises(InputError, match=f"line 1: .*{advice}"):
        make_plan("mine.yml")
    (project / "mine.yml").write_text("notebooks: [08]\nseed: 007")
    assert make_plan("mine.yml").run.seed == 7


def test_a_misspelt_profile_is_refused_with_the_near_name_but_a_new_one_with_streets_is_not():
    with pytest.raises(InputError, match="did you mean 'quickstart'"):
        params.load("quickstrat", out=".", seed=None)
    assert params.load("quickstart2", out=".", seed=None, extracts=["data/test.osm.pbf"]).builds_benchmark
