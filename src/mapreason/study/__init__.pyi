from .answers import export, pseudonym_of, pseudonyms, read_answers, read_ids, read_items, write_answers
from .database import DECLARED, SERVED, editing, get_value, may_be, put_value, recall, remember, renumber
from .forms import ChoiceTask, Item, OpenTask, Pyramids, ReviewTask, TaggingTask, VerdictTask
from .server import Server, serve
from .settings import Study, is_loopback

__all__ = [
    "DECLARED",
    "SERVED",
    "ChoiceTask",
    "Item",
    "OpenTask",
    "Pyramids",
    "ReviewTask",
    "Server",
    "Study",
    "TaggingTask",
    "VerdictTask",
    "editing",
    "export",
    "get_value",
    "is_loopback",
    "may_be",
    "pseudonym_of",
    "pseudonyms",
    "put_value",
    "read_answers",
    "read_ids",
    "read_items",
    "recall",
    "remember",
    "renumber",
    "serve",
    "write_answers",
]
