from ._lmms import read_lmms_results, run_lmms_eval
from ._questions import read_questions, score_questions
from ._settings import LmmsEval, QuestionSet

__all__ = ["LmmsEval", "QuestionSet", "read_lmms_results", "read_questions", "run_lmms_eval", "score_questions"]
