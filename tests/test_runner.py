"""The command line, on small notebooks of the tests' own."""

import json
import os
import signal
import subprocess
import sys
import time

import filelock
import nbformat
import pytest

from mapreason.cli import main


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "my {própre} project"
    (folder / "notebooks").mkdir(parents=True)
    (folder / "mine.yml").write_text("limit: 5\n")
    monkeypatch.chdir(folder)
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


def test_parameters_arrive_in_our_own_interpreter_whatever_kernel_is_named(project, tmp_path, monkeypatch, capsys):
    impostor = tmp_path / "jupyter/kernels/python3/kernel.json"
    impostor.parent.mkdir(parents=True)
    impostor.write_text(json.dumps({"argv": ["false"], "display_name": "another", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    bar = "from mapreason._progress import *\nimport time\nfor _ in progress('abc', description='x'): time.sleep(0.6)"
    write_notebook("01_first", "import sys; print(limit, sys.executable, end='')", bar, kernel="old-env")
    assert main(["run", "mine.yml"]) == 0
    assert [output.text for output in outputs(project, "01_first")] == [f"5 {sys.executable}"]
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


def test_a_dead_kernel_is_reported(capsys):
    write_notebook("01_dies", "import os; os._exit(9)")
    assert main(["run", "mine.yml"]) == 1
    assert "01_dies.ipynb: the kernel died" in capsys.readouterr().err


def test_ctrl_c_ends_the_whole_run(project):
    write_notebook("01_slow", "import pathlib, time; pathlib.Path('started').touch(); time.sleep(100)")
    write_notebook("02_later", "print('never')")
    command = [sys.executable, "-m", "mapreason", "run", "mine.yml"]
    # A shell's background job ignores Ctrl-C, and would hand that on.
    apart = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **apart) as process:
        while not (project / "started").exists() and process.poll() is None:
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        _, said = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in said) == (130, False)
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
