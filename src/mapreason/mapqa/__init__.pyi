from .calibration import BY_PEOPLE, Calibration, accuracy_table, calibrate
from .curation import Curation, replies_to_rate
from .fetching import fetch_maps
from .maps import open_map, tile_side, tiles
from .people import people_answers, rating_task, read_ratings, why_no_fit
from .proposals import PROPOSAL_PROMPT, read_ledger
from .questions import is_outdated, load_questions, read_questions, release_file, save_questions, write_questions
from .results import may_share, read_calibrations, read_replies, read_scores, save_replies, save_scores, saved_results
from .settings import GPT_4O, Calibrating, Curating, Maps, Sheets, View, Writer, require_writer
from .sheets import draw_sheets
from .task import MapTask, ask, judge, runs_of

__all__ = [
    "BY_PEOPLE",
    "GPT_4O",
    "PROPOSAL_PROMPT",
    "Calibrating",
    "Calibration",
    "Curating",
    "Curation",
    "MapTask",
    "Maps",
    "Sheets",
    "View",
    "Writer",
    "accuracy_table",
    "ask",
    "calibrate",
    "draw_sheets",
    "fetch_maps",
    "is_outdated",
    "judge",
    "load_questions",
    "may_share",
    "open_map",
    "people_answers",
    "rating_task",
    "read_calibrations",
    "read_ledger",
    "read_questions",
    "read_ratings",
    "read_replies",
    "read_scores",
    "release_file",
    "replies_to_rate",
    "require_writer",
    "runs_of",
    "save_questions",
    "save_replies",
    "save_scores",
    "saved_results",
    "tile_side",
    "tiles",
    "why_no_fit",
    "write_questions",
]
