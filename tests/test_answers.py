import json
from string import ascii_uppercase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mapreason.m2sv import parse_answer


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        (r"Final answer: \boxed{B}", "B"),
        (r"$\boxed{\text{C}}$", "C"),
        (r"\[ \boxed{ \textbf{(D)} } \]", "D"),
        (r"\boxed{b}", "B"),
        (r"\boxed{Option C}", "C"),
        (r"\boxed{A. the north arm}", "A"),
        ("Final answer: \x08oxed{B}", "B"),
        (r"At first \boxed{A}, but no. Final answer: \boxed{C}", "C"),
        (r"End with \boxed{X}. Final answer: \boxed{A}", "A"),
        ('Final answer: \\boxed{A}\nThat follows the format "Final answer: \\boxed{X}".', "A"),
        ("\\boxed{A}\nWait, I had left and right swapped. The final answer is B.", "B"),
        ("\\boxed{B}\n\nThis answer is based on the park.", "B"),
        ("\\boxed{B}\n\nThe answer is a guess.", "B"),
        ("\\boxed{B}\n\nThe other answer is not possible.", "B"),
        ("\\boxed{B}\n\nIf the answer is A, the park would be on the left.", "B"),
        ("<think>maybe \\boxed{A}</think>The answer is C.", "C"),
        ("<answer>B</answer>", "B"),
        ("**Final Answer:** B", "B"),
        ("**Answer**: (c)", "C"),
        ("Final answer:\n\n**D**", "D"),
        ("The answer is: A", "A"),
        ("The answer is A because the park is on the left.", "A"),
        ("The correct direction is arrow B, which runs north.", "B"),
        ("Answer: B. A park lies on the left.", "B"),
        ("Answer: B, a narrow street", "B"),
        ("Answer: B and I am sure of it", "B"),
        ('{"answer": "C"}', "C"),
        ("C. A narrow street lined with trees", "C"),
        ("C. C", "C"),
        (" (b) ", "B"),
        ("A is too wide, and B too.\n\n**C**", "C"),
        ("B\n\nThe park is on the left.", "B"),
    ],
)
def test_the_final_answer_is_found(reply, letter):
    assert parse_answer(reply, 4) == letter


@pytest.mark.parametrize(
    "reply",
    [
        "",
        None,
        "ANSWER: Don't know",
        "ANSWER: None of the above",
        "Answer: A narrow street lined with trees",
        "A narrow street lined with trees",
        "The answer is a tricky one.",
        "The answer is not A.",
        "The answer is A or B.",
        "Answer: B/C",
        "Answer: A, B",
        r"\boxed{A or B}",
        r"\boxed{A, C}",
        r"\boxed{AB}",
        r"\boxed{X}",
        r"\boxed{E}",
        r"\boxed{A} on second thoughts \boxed{E}",
        r"\boxed{A} on second thoughts \boxed{none}",
        "The answer is A.\nFinal answer: none of these",
        r"Final answer: \boxed{",
        r"<think>it must be \boxed{A}",
        "If the answer is B, the park is on the left. Now let me look at",
        "Arrow B points north, and arrow C points",
        "A\nB\nC",
        "A. north\nB. east\nC. south",
        "A. north B. east C. south",
    ],
)
def test_anything_else_is_no_answer(reply):
    assert parse_answer(reply, 4) is None


@given(st.text(), st.integers(2, 7))
def test_any_text_gives_an_offered_letter_or_none(reply, n_options):
    assert parse_answer(reply, n_options) in [None, *ascii_uppercase[:n_options]]


PIECES = ["The answer is A. ", r"\boxed{B}", r"\boxed{X}", "\n", "C", "{", "}", "Answer:", " or ", "**", "if "]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from("ABCD"))
def test_a_closing_box_overrules_all_before_it(reasoning, letter):
    assert parse_answer(f"{reasoning}\nFinal answer: \\boxed{{{letter}}}", 4) == letter


def test_it_agrees_with_every_recorded_answer_but_three(outside_data):
    release = outside_data / "m2sv-release"
    rows = [
        row
        for path in [*release.glob("past_results/*/*.json"), *release.glob("sft/*.json")]
        for row in json.loads(path.read_text())["results"]
    ]
    differing = {row["id"]: letter for row in rows if (letter := parse_answer(row["raw"], 7)) != (row["pred"] or None)}
    assert len(rows) == 1965
    assert differing == {"452271936": "A", "122714551": "A", "724210607": "B"}
