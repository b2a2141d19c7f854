from ._answers import parse_answer
from ._audit import audit
from ._blueprint import read_blueprint, write_blueprint
from ._dataset import build_dataset, read_dataset
from ._geometry import symmetry
from ._imagery import RenderedImagery
from ._items import built_items
from ._junctions import junctions
from ._people import study_scores, study_task
from ._prompt import Prompt
from ._release import Release
from ._rendering_settings import Rendering
from ._sampling import sample
from ._sampling_settings import Sampling
from ._scores import combine, evaluate, read_scores, save_scores, score_file
from ._trace_settings import Traces
from ._trace_sources import gather_traces, scene_trace
from ._traces import trace_length
from ._training_items import choose_traces, evaluation_junctions, reward, save_traces, training_items
from ._variants import read_variants, score_variants, set_variant

__all__ = [
    "Prompt",
    "Release",
    "RenderedImagery",
    "Rendering",
    "Sampling",
    "Traces",
    "audit",
    "build_dataset",
    "built_items",
    "choose_traces",
    "combine",
    "evaluate",
    "evaluation_junctions",
    "gather_traces",
    "junctions",
    "parse_answer",
    "read_blueprint",
    "read_dataset",
    "read_scores",
    "read_variants",
    "reward",
    "sample",
    "save_scores",
    "save_traces",
    "scene_trace",
    "score_file",
    "score_variants",
    "set_variant",
    "study_scores",
    "study_task",
    "symmetry",
    "trace_length",
    "training_items",
    "write_blueprint",
]
