from ._answers import export, read_answers
from ._choice import ChoiceTask
from ._server import Server, serve
from ._settings import Study
from ._tagging import TaggingTask

__all__ = ["ChoiceTask", "Server", "Study", "TaggingTask", "export", "read_answers", "serve"]
