from .answer_files import read_answer_file
from .asking import (
    MOST_COMMON,
    evaluate_task,
    most_common_scores,
    plan,
    score_replies,
    with_shuffled_images,
    without_images,
)
from .backends import AnyModel
from .backends.baselines import ConstantModel, RandomModel
from .backends.local import conversation, load_images
from .backends.openai import OpenAIModel
from .backends.python import PythonModel, as_model
from .backends.transformers import TransformersModel, cached_folder, weights_folder, weights_version
from .budget import spending
from .drawings import Drawings
from .estimates import ASSUMPTIONS, Rates
from .images import data_url, image_digests, refuse_damaged
from .imported import (
    import_answers,
    list_items,
    on_known_items,
    refuse_numbers,
    refuse_other_items,
    with_own_ids,
    without_repeats,
)
from .items import column_key, is_blank, listed_options, naming_row, unpacked
from .judging import (
    JUDGE_SYSTEM,
    judge_answers,
    judge_name,
    judge_prompt,
    logged_verdicts,
    parse_verdict,
    plan_judging,
    with_verdicts,
)
from .letters import parse_answer
from .log import ANSWERS, LOG, MANIFEST, Row, read_log, read_manifest, standing_rows
from .loop import NoReplyError, Reader, evaluate, model_key
from .models import Model, open_accounts, with_direct
from .numbers import read_number
from .preflight import prove
from .replies import BOX, REACH, RETRACTION, clean_reply, is_supposed, unboxed
from .request import Backend, Reply, Request, Turn, keyed
from .results import TAG_COLUMNS, Results, SavedTask, forget_results, read_results, save_results
from .rounds import plan_requests, solve
from .rules import final_answer, normalised, rule_verdict
from .scores import (
    as_scores,
    combine,
    first_samples,
    leaderboard,
    most_common,
    on_shared_items,
    pool_people,
    typed,
    verdicts,
    with_extras,
)
from .solvers.base import SolverContext
from .solvers.builtin import FewShot, OwnSolver
from .task import ANSWER_PREFIX, Item, Task, fill, item_version
from .time_limit import TimeLimit

__all__ = [
    "ANSWERS",
    "ANSWER_PREFIX",
    "ASSUMPTIONS",
    "BOX",
    "JUDGE_SYSTEM",
    "LOG",
    "MANIFEST",
    "MOST_COMMON",
    "REACH",
    "RETRACTION",
    "TAG_COLUMNS",
    "AnyModel",
    "Backend",
    "ConstantModel",
    "Drawings",
    "FewShot",
    "Item",
    "Model",
    "NoReplyError",
    "OpenAIModel",
    "OwnSolver",
    "PythonModel",
    "RandomModel",
    "Rates",
    "Reader",
    "Reply",
    "Request",
    "Results",
    "Row",
    "SavedTask",
    "SolverContext",
    "Task",
    "TimeLimit",
    "TransformersModel",
    "Turn",
    "as_model",
    "as_scores",
    "cached_folder",
    "clean_reply",
    "column_key",
    "combine",
    "conversation",
    "data_url",
    "evaluate",
    "evaluate_task",
    "fill",
    "final_answer",
    "first_samples",
    "forget_results",
    "image_digests",
    "import_answers",
    "is_blank",
    "is_supposed",
    "item_version",
    "judge_answers",
    "judge_name",
    "judge_prompt",
    "keyed",
    "leaderboard",
    "list_items",
    "listed_options",
    "load_images",
    "logged_verdicts",
    "model_key",
    "most_common",
    "most_common_scores",
    "naming_row",
    "normalised",
    "on_known_items",
    "on_shared_items",
    "open_accounts",
    "parse_answer",
    "parse_verdict",
    "plan",
    "plan_judging",
    "plan_requests",
    "pool_people",
    "prove",
    "read_answer_file",
    "read_log",
    "read_manifest",
    "read_number",
    "read_results",
    "refuse_damaged",
    "refuse_numbers",
    "refuse_other_items",
    "rule_verdict",
    "save_results",
    "score_replies",
    "solve",
    "spending",
    "standing_rows",
    "typed",
    "unboxed",
    "unpacked",
    "verdicts",
    "weights_folder",
    "weights_version",
    "with_direct",
    "with_extras",
    "with_own_ids",
    "with_shuffled_images",
    "with_verdicts",
    "without_images",
    "without_repeats",
]
