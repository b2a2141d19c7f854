from .answers import export, export_beside, export_crowd, pseudonym_of, pseudonyms, read_answers, read_items
from .counting import counted_scores, left_out
from .database import CHANGES, DECLARED, LAST_SERVED, may_be, recall, remember, studies_of
from .fixed import has_begun
from .forms import ChoiceTask, Form, Item, OpenTask, ReviewTask, TaggingTask, VerdictTask
from .images import Pyramids
from .results import participants, run_of_person, scores, uncounted
from .server import Server, serve
from .settings import Study, is_loopback
from .tasks import database_named, database_of, form_for

__all__ = [
    "CHANGES",
    "DECLARED",
    "LAST_SERVED",
    "ChoiceTask",
    "Form",
    "Item",
    "OpenTask",
    "Pyramids",
    "ReviewTask",
    "Server",
    "Study",
    "TaggingTask",
    "VerdictTask",
    "counted_scores",
    "database_named",
    "database_of",
    "export",
    "export_beside",
    "export_crowd",
    "form_for",
    "has_begun",
    "is_loopback",
    "left_out",
    "may_be",
    "participants",
    "pseudonym_of",
    "pseudonyms",
    "read_answers",
    "read_items",
    "recall",
    "remember",
    "run_of_person",
    "scores",
    "serve",
    "studies_of",
    "uncounted",
]
