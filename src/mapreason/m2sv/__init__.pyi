from ._answers import parse_answer
from ._audit import audit
from ._blueprint import read_blueprint, write_blueprint
from ._dataset import build_dataset, estimate, read_dataset
from ._dataset_export import export_dataset
from ._directions import arms, biases, error_geometry
from ._extractor import extract_letters
from ._failure_modes import FAILURE_MODES, errors_to_tag, tag_by_model, tagging_task, tags_by_people
from ._gallery import Gallery
from ._geometry import symmetry
from ._imagery_rendered import RenderedImagery
from ._imported import list_items, score_file
from ._items import built_items
from ._junctions import junctions
from ._matcher import Matcher, matcher_items
from ._people import study_scores, study_task
from ._photo_settings import Sources
from ._photographs import Photographs
from ._probes import Probes, probe_findings
from ._prompt import Prompt
from ._release import Release
from ._rendering_settings import Rendering
from ._sampling import sample
from ._sampling_settings import Sampling
from ._scores import combine, evaluate, read_scores, save_scores
from ._trace_settings import Traces
from ._trace_sources import gather_traces, scene_trace
from ._traces import trace_length
from ._training_items import choose_traces, evaluation_junctions, reward, save_traces, training_items
from ._variants import read_variants, score_variants, set_variant

__all__ = [
    "FAILURE_MODES",
    "Gallery",
    "Matcher",
    "Photographs",
    "Probes",
    "Prompt",
    "Release",
    "RenderedImagery",
    "Rendering",
    "Sampling",
    "Sources",
    "Traces",
    "arms",
    "audit",
    "biases",
    "build_dataset",
    "built_items",
    "choose_traces",
    "combine",
    "error_geometry",
    "errors_to_tag",
    "estimate",
    "evaluate",
    "evaluation_junctions",
    "export_dataset",
    "extract_letters",
    "gather_traces",
    "junctions",
    "list_items",
    "matcher_items",
    "parse_answer",
    "probe_findings",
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
    "tag_by_model",
    "tagging_task",
    "tags_by_people",
    "trace_length",
    "training_items",
    "write_blueprint",
]
