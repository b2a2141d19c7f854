"""Records of notebooks that run in JupyterLab or under bare papermill, where no runner keeps them."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._core import journal as _journal
from .._core.errors import InputError
from .._core.files import fingerprint
from .._core.paths import notebook_files, root
from ..params import Run, _checked
from .profile_file import named_profile, read_profile
from .record import Record, complete
from .standing import Standings


def begin(run: Run, name: str) -> Callable[[], None]:
    """Open the journal of the notebook of this `name`. The result stores its record."""
    notebooks = {path.stem: path for path in notebook_files()}
    ours, profiles = run.model_dump(mode="json"), _profile_values(run)
    digests = {key: fingerprint(value) for key, value in profiles.items()}

    def wanted(_: str, record: Record) -> dict[str, Any]:
        """What was set for one notebook alone stands, until this one or the profile says otherwise."""
        edited = {key: profiles[key] for key, was in record.profile.items() if digests.get(key, was) != was}
        return record.keys | edited | {key: ours[key] for key, is_given in run._loaded.items() if is_given}

    def mend(names: list[str]) -> str:
        out = ["--out", str(run.out)] if run.out != root() else []
        return shlex.join(["mapreason", "run", run.profile, "--only", ",".join(each[:2] for each in names), *out])

    standings = Standings(run, notebooks, wanted)
    record, journal = standings.begin(name, {key: ours[key] for key in run._loaded}, mend)
    record.by_hand, record.profile = True, profile_digests(run, record)
    _journal.keep(journal)
    return lambda: complete(record, run, name, journal, standings.digests)


def profile_digests(run: Run, record: Record) -> dict[str, str]:
    """What the profile's file says of each of the record's keys, whatever this run was given in its place."""
    return {key: fingerprint(value) for key, value in _profile_values(run).items() if key in record.keys}


def _profile_values(run: Run) -> dict[str, Any]:
    """Empty if the profile has no file, or one that cannot be used as it stands."""
    with suppress(InputError):
        given = read_profile(named_profile(run.profile, run.out)) | {"profile": run.profile, "out": run.out}
        return _checked({key: given[key] for key in given if key in Run.model_fields}, "").model_dump(mode="json")
    return {}
