"""The `mapreason` command. Slow imports wait until a command needs them, so that --help answers at once."""

import argparse
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from ._io.errors import InputError, show_warnings_plainly
from ._io.files import shipped

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status: 1 for a failure, 2 for input that was refused."""
    options = _parser().parse_args(arguments)
    show_warnings_plainly()
    try:
        return options.command(options)
    except InputError as error:
        return _fail(str(error), 2)
    except OSError as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail("interrupted. Finished work is kept; the same command goes on from there.", 130)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mapreason", description="Build map benchmarks and evaluate models on them.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    run = commands.add_parser("run", help="run a profile's notebooks and print the leaderboard")
    run.set_defaults(command=_run)
    run.add_argument("--only", metavar="01,02", help="run just these notebooks")
    run.add_argument("--force", action="store_true", help="execute notebooks that are current too")
    run.add_argument("--dry-run", action="store_true", help="print what would be sent and may cost, and do nothing")
    status = commands.add_parser("status", help="list each notebook as current, stale or not run")
    status.set_defaults(command=_status)
    annotate = commands.add_parser("annotate", help="open the page on which people answer a profile's items")
    annotate.set_defaults(command=_annotate)
    instead = annotate.add_mutually_exclusive_group()
    instead.add_argument("--tag-failures", action="store_true", help="m2sv: tag the models' errors instead")
    instead.add_argument(
        "--task",
        default="answer",
        help="answer: the items (the default), or the name of one of the profile's `tasks`. For m2sv also locate: find "
        "the camera. For MapQA also rate: models' replies; curate: qualify and answer proposed questions; review: "
        "disputed ones",
    )
    annotate.add_argument("--forget", action="store_true", help="drop the --set values of this study's earlier starts")
    annotate.add_argument("--new", action="store_true", help="begin a new study beside the last one, which is kept")
    export = commands.add_parser("export", help="write people's answers as CSV, a file for each study")
    export.set_defaults(command=_export)
    lmms = commands.add_parser("lmms-task", help="write a built benchmark, or a task of your own, for lmms-eval")
    lmms.add_argument("--task", default="", metavar="NAME", help="one of the profile's `tasks`")
    lmms.set_defaults(command=_lmms_task)
    methods = commands.add_parser("methods", help="write a run's methods paragraph and BibTeX, for a paper")
    methods.set_defaults(command=_methods)
    for command in (run, status, annotate, export, lmms, methods):
        command.add_argument("profile", metavar="PROFILE", help="a name in params/, such as quickstart, or a YAML file")
        command.add_argument(
            "--set",
            metavar="dotted.key=value",
            nargs="+",
            action="extend",
            default=[],
            help="change keys of the profile",
        )
        command.add_argument("--out", metavar="DIR", help="the folder that holds data/ and figures/ (default: .)")
    compare = commands.add_parser("compare", help="set the runs of two profiles or folders side by side")
    compare.set_defaults(command=_compare)
    compare.add_argument("A", help="a profile, or its folder under data/")
    compare.add_argument("B", nargs="?", help="another (default: A, with --runs)")
    compare.add_argument("--out", metavar="DIR", help="the folder that holds the named profiles' data/ (default: .)")
    compare.add_argument("--runs", nargs=2, default=(), metavar="RUN", help="pair just this run of A and this of B")
    compare.add_argument("--any-images", action="store_true", help="also pair items that differ only in their images")
    compare.add_argument("--save", metavar="FILE.csv", type=Path, help="write the paired tests as CSV and LaTeX")
    init = commands.add_parser("init", help="copy the notebooks and profiles into a folder, to change them")
    init.set_defaults(command=_init)
    init.add_argument("folder", metavar="DIR", type=Path)
    return parser


def _fail(message: str, status: int) -> int:
    print(f"mapreason: {message}", file=sys.stderr)
    return status


def _run(options: argparse.Namespace) -> int:
    from . import runner

    arguments = options.profile, options.only, options.set, options.out, options.force
    if options.dry_run:
        print(runner.dry_run(*arguments))
        return 0
    # On import, jsonschema would have this optional package build a parser. That takes seconds, and no run uses it.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    try:
        runner.run(*arguments)
    except runner.NotebookError as error:
        return _fail(str(error), 1)
    return 0


def _status(options: argparse.Namespace) -> int:
    from ._pipeline import status
    from ._pipeline.plan import last_plan

    print(status.as_text(last_plan(options.profile, options.set, options.out)))
    return 0


def _annotate(options: argparse.Namespace) -> int:
    from ._pipeline.annotate import annotate

    task = "tag" if options.tag_failures else options.task
    annotate(options.profile, task, options.set, options.out, options.forget, options.new)
    return 0


def _export(options: argparse.Namespace) -> int:
    from ._pipeline.annotate import export
    from ._pipeline.plan import make_plan

    export(make_plan(options.profile, changes=options.set, out=options.out))
    return 0


def _lmms_task(options: argparse.Namespace) -> int:
    from ._integrations.exports import write_lmms_task

    folder, name = write_lmms_task(options.profile, options.task, options.set, options.out)
    print(f"Give lmms-eval: {shlex.join(['--include_path', str(folder), '--tasks', name])}")
    return 0


def _compare(options: argparse.Namespace) -> int:
    from ._pipeline.compare import compare
    from ._pipeline.results import SavedRun

    if not (options.B or options.runs):
        raise InputError("name a second profile, or two runs of this one with --runs")
    a, b = (SavedRun.find(name, options.out) for name in (options.A, options.B or options.A))
    print(compare(a, b, options.runs, options.any_images, options.save))
    return 0


def _methods(options: argparse.Namespace) -> int:
    from ._pipeline.methods import write_methods
    from ._pipeline.results import SavedRun

    print(write_methods(SavedRun.find(options.profile, options.out, options.set)))
    return 0


def _init(options: argparse.Namespace) -> int:
    for source in sorted([*shipped().glob("notebooks/*.ipynb"), *shipped().glob("params/*.*")]):
        target = options.folder / source.relative_to(shipped())
        if target.exists():
            print(f"kept your {target}")
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    print(f"The notebooks and profiles are in {options.folder}. From there: mapreason run quickstart")
    return 0
