"""A stored notebook's finding must rest on its outputs."""

import runpy

import pytest


@pytest.mark.parametrize(
    ("finding", "missing"),
    [
        ("Qwen2.5-VL gets 83.6% of 274, or 84%, a change of −1.5 points.", []),
        ("Gemini-2.5-Pro gets 83.7%.", ["83.7"]),
        ("It gets 85%, a change of 1.6.", ["85", "1.6"]),
    ],
)
def test_a_finding_may_give_only_numbers_that_an_output_shows(repository, finding, missing):
    unsupported_numbers = runpy.run_path(str(repository / "tools/publish.py"))["unsupported_numbers"]
    assert unsupported_numbers(finding, [{"data": {"text/plain": "after 0.836  gain -0.015"}}]) == missing
