from .answers import export, pseudonym_of, pseudonyms, read_answers, read_ids, read_items, write_answers
from .counting import counted_scores
from .database import DECLARED, SERVED, editing, get_value, may_be, put_value, recall, remember, renumber
from .forms import ChoiceTask, Form, Item, OpenTask, ReviewTask, TaggingTask, VerdictTask
from .images import Pyramids
from .server import Server, serve
from .settings import Study, is_loopback
from .tasks import database_named, database_of, form_for, progress, replies, run_of_person, scores

__all__ = [
    "DECLARED",
    "SERVED",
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
    "editing",
    "export",
    "form_for",
    "get_value",
    "is_loopback",
    "may_be",
    "progress",
    "pseudonym_of",
    "pseudonyms",
    "put_value",
    "read_answers",
    "read_ids",
    "read_items",
    "recall",
    "remember",
    "renumber",
    "replies",
    "run_of_person",
    "scores",
    "serve",
    "write_answers",
]
