"""How the notebooks hand work on: which files each leaves under data/PROFILE, and whose it reads."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    """One notebook's place among the others, which are given by number.

    What it `writes` is made from the files of those that it `needs`, and from the `answers` that people add to.
    The results of those that it `shows` reach only its figures, as do its `incidental` keys.
    """

    writes: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    shows: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    incidental: tuple[str, ...] = ()


# How fast, how dear or how drawn: a change to one of these keys makes no stored result wrong.
INCIDENTAL = (
    *("analysis.min_*", "analysis.parameters_b*", "study.*", "open_page", "browse", "*.export"),
    *("*.workers", "*.concurrency", "*.attempts", "*.timeout_s", "*.requests_per_second", "*.device", "*.api_key_env"),
    *("*.max_dollars", "*.max_requests", "*_price", "*.accept_google_terms"),
)
# Later notebooks take these only to know whether the benchmark is built here, which their input files say too.
_STREETS = ("extracts*", "places*")
_ADAPTED = ("variants.json", "scores/adapted.parquet")
_OTHER_SCORES = ("03", "06", "07", "08")

STAGES = {
    "01_sampling": Stage(
        ("blueprint.jsonl",),
        incidental=("rendering.size", "rendering.fov", "rendering.jpeg_quality", "imagery.overhead*", "release*"),
    ),
    "02_rendering": Stage(("dataset",), needs=("01",)),
    "03_annotation_timing": Stage(
        ("scores/people.parquet",), needs=("02",), answers=("annotations.sqlite",), incidental=_STREETS
    ),
    "04_zero_shot_eval": Stage(
        ("scores/zero_shot.parquet",), needs=("02",), shows=("03",), incidental=(*_STREETS, "analysis.*")
    ),
    "05_reasoning_traces": Stage(("traces.parquet",), needs=("02",)),
    "06_sft": Stage(_ADAPTED, needs=("02", "05"), incidental=_STREETS),
    "07_rl": Stage(_ADAPTED, needs=("02", "05", "06"), incidental=_STREETS),
    "08_cross_view_matcher": Stage(
        ("scores/matcher.parquet", "matcher/current.json"), needs=("02",), incidental=("analysis.*",)
    ),
    "09_difficulty": Stage(needs=("04",), shows=_OTHER_SCORES),
    "10_failure_modes": Stage(needs=("02", "04"), shows=_OTHER_SCORES, answers=("tags.sqlite",)),
    "11_probes": Stage(needs=("02", "08"), shows=("03", "04", "06", "07")),
    "12_transfer": Stage(needs=("02", "06", "07")),
    "20_mapqa_dataset": Stage(("question_set.json",)),
    "21_mapqa_eval": Stage(("mapqa/replies.parquet",), needs=("20",), answers=("annotations.sqlite",)),
    "22_mapqa_judging": Stage(("mapqa/scores.parquet",), needs=("21",), answers=("ratings.sqlite",)),
    "23_mapqa_analysis": Stage(needs=("22",)),
    # The judge's calibration in the scores comes from people's ratings.
    "24_mapqa_curation": Stage(needs=("20",), answers=("annotations.sqlite", "reviews.sqlite", "mapqa/scores.parquet")),
}
BY_NUMBER = {name[:2]: name for name in STAGES}
# These leave m2sv scores, which a later notebook can do without.
SCORING = ("04", *_OTHER_SCORES)


def stage_of(name: str, benchmark: str) -> Stage:
    """A researcher's own notebook may show the results of any of ours that comes before it."""
    earlier = [each for each, stage in STAGES.items() if stage.writes and each < name]
    return STAGES.get(name) or Stage(
        shows=tuple(each[:2] for each in earlier if ("_mapqa_" in each) == (benchmark == "mapqa"))
    )
