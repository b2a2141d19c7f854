"""Names that the pipeline still imports. They go once it reads tasks."""

from ..evaluation import JUDGE_SYSTEM, leaderboard
from .results import saved_results as review
from .task import MapTask as instruction  # noqa: N813
from .task import runs_of as prepared_runs

__all__ = ["JUDGE_SYSTEM", "instruction", "leaderboard", "prepared_runs", "review"]
