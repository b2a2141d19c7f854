from ._adapt.trace_length import trace_length
from ._adapt.trace_settings import Traces
from ._adapt.trace_sources import gather_traces, scene_trace
from ._adapt.training_items import choose_traces, evaluation_junctions, reward, save_traces, training_items
from ._adapt.variants import read_variants, score_variants, set_variant
from ._blueprint import read_blueprint, write_blueprint
from ._dataset.build import build_dataset, estimate, read_dataset
from ._dataset.export import export_dataset
from ._dataset.items import built_items
from ._dataset.sights import record_sights
from ._explain.directions import arms, biases, error_geometry
from ._explain.failure_modes import FAILURE_MODES, errors_to_tag, tag_by_model, tagging_task, tags_by_people
from ._explain.gallery import Gallery
from ._explain.probes import Probes, probe_findings
from ._explain.redrawing import redraw
from ._geometry import symmetry
from ._imagery.photographs import Photographs
from ._imagery.rendered import RenderedImagery
from ._imagery.rendering_settings import Rendering
from ._imagery.settings import Sources
from ._locate.locate import Locate
from ._locate.replies import parse_pose
from ._locate.settings import Locating
from ._matcher.model import Matcher, matcher_items
from ._matcher.shortcuts import shortcut_baselines
from ._release.release import Release
from ._sampling.audit import audit
from ._sampling.junctions import junctions
from ._sampling.sample import sample
from ._sampling.settings import Sampling
from ._scoring.answers import parse_answer
from ._scoring.extractor import extract_letters
from ._scoring.imported import list_items, score_file
from ._scoring.people import run_of_person, study_progress, study_scores, study_task
from ._scoring.prompt import Prompt
from ._scoring.scores import combine, evaluate, read_scores, save_scores
from ._skills.copies import augment
from ._skills.ladder import Ladder
from ._skills.settings import Lessons, Skills, climbers
from ._skills.teaching import Teaching, with_difficulty

__all__ = [
    "FAILURE_MODES",
    "Gallery",
    "Ladder",
    "Lessons",
    "Locate",
    "Locating",
    "Matcher",
    "Photographs",
    "Probes",
    "Prompt",
    "Release",
    "RenderedImagery",
    "Rendering",
    "Sampling",
    "Skills",
    "Sources",
    "Teaching",
    "Traces",
    "arms",
    "audit",
    "augment",
    "biases",
    "build_dataset",
    "built_items",
    "choose_traces",
    "climbers",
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
    "parse_pose",
    "probe_findings",
    "read_blueprint",
    "read_dataset",
    "read_scores",
    "read_variants",
    "record_sights",
    "redraw",
    "reward",
    "run_of_person",
    "sample",
    "save_scores",
    "save_traces",
    "scene_trace",
    "score_file",
    "score_variants",
    "set_variant",
    "shortcut_baselines",
    "study_progress",
    "study_scores",
    "study_task",
    "symmetry",
    "tag_by_model",
    "tagging_task",
    "tags_by_people",
    "trace_length",
    "training_items",
    "with_difficulty",
    "write_blueprint",
]
