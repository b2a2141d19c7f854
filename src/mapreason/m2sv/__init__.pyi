from ._answers import parse_answer
from ._audit import audit
from ._blueprint import read_blueprint, write_blueprint
from ._dataset import build_dataset, estimate, read_dataset
from ._dataset_export import export_dataset
from ._geometry import symmetry
from ._imagery import RenderedImagery
from ._items import built_items
from ._junctions import junctions
from ._people import study_scores, study_task
from ._photo_settings import Sources
from ._photographs import Photographs
from ._prompt import Prompt
from ._release import Release
from ._rendering_settings import Rendering
from ._sampling import sample
from ._sampling_settings import Sampling
from ._scores import combine, evaluate, read_scores, save_scores, score_file
from ._traces import trace_length

__all__ = [
    "Photographs",
    "Prompt",
    "Release",
    "RenderedImagery",
    "Rendering",
    "Sampling",
    "Sources",
    "audit",
    "build_dataset",
    "built_items",
    "combine",
    "estimate",
    "evaluate",
    "export_dataset",
    "junctions",
    "parse_answer",
    "read_blueprint",
    "read_dataset",
    "read_scores",
    "sample",
    "save_scores",
    "score_file",
    "study_scores",
    "study_task",
    "symmetry",
    "trace_length",
    "write_blueprint",
]
