from ._answers import export, read_answers
from ._choice import ChoiceTask
from ._server import Server, serve
from ._settings import Study

__all__ = ["ChoiceTask", "Server", "Study", "export", "read_answers", "serve"]
