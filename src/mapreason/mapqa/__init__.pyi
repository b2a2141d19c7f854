from ._asking.ask import ask, show_map
from ._asking.imported import import_answers, list_questions
from ._asking.maps import tiles
from ._curation.loop import Curation
from ._fetch.fetch import fetch_maps
from ._judging.calibration import BY_PEOPLE, Calibration, accuracy_table, calibrate
from ._judging.judge import judge, judge_prompt, parse_verdict
from ._judging.people import people_answers, rating_task, read_ratings
from ._judging.scores import leaderboard, read_calibrations, read_replies, read_scores, save_replies, save_scores
from ._questions.files import read_questions, write_questions
from ._questions.release import release_file
from ._questions.saved_set import load_questions, save_questions
from ._sheets.sheets import draw_sheets

__all__ = [
    "BY_PEOPLE",
    "Calibration",
    "Curation",
    "accuracy_table",
    "ask",
    "calibrate",
    "draw_sheets",
    "fetch_maps",
    "import_answers",
    "judge",
    "judge_prompt",
    "leaderboard",
    "list_questions",
    "load_questions",
    "parse_verdict",
    "people_answers",
    "rating_task",
    "read_calibrations",
    "read_questions",
    "read_ratings",
    "read_replies",
    "read_scores",
    "release_file",
    "save_questions",
    "save_replies",
    "save_scores",
    "show_map",
    "tiles",
    "write_questions",
]
