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
        ("Arrow A faces the park.\n<|begin_of_box|>C<|end_of_box|>", "C"),
        ("<answer>Arrow A faces the park, so the answer is C.</answer>", "C"),
        ("\\boxed{C}\nNote: had the park been on the left, the answer would be A.", "C"),
        ("\\boxed{C}\nIf the park were on the left, it would be \\boxed{A}.", "C"),
        ("The answer is C. With the park on the left, the answer would be A.", "C"),
        ("The answer is C. Otherwise the answer is A.", "C"),
        ("The answer is C. Some might say the answer is A.", "C"),
        ("The answer is C. I don't think the answer is A.", "C"),
        ("Answer: C\nThe second best answer is A.", "C"),
        ("Answer: C\nThe answer is A only if the map is old.", "C"),
        ("Answer: C\n\nA: no park.\nB: no park.", "C"),
        ("The answer is C, not A.", "C"),
        (r"It is \boxed{C}, not \boxed{A}.", "C"),
        ("The answer is C. Wait, let me check. Yes, the park is there.", "C"),
        ("The answer is C. A is wrong, and B is on a slope.", "C"),
        ("So the answer would be C.", "C"),
        ("The answer is C. If the map were mirrored, it would be \\boxed{A}.", "C"),
        ("Assuming north is up, \\boxed{C}", "C"),
        ("At first I chose A, but the final answer is C.", "C"),
        ("The answer is A. Let me check again. I now think C.", "C"),
        ("Answer: C\nLooking closer, there is no, or little, doubt.", "C"),
        ("If we compare the corners, the answer is C.", "C"),
        ("The answer is B. Actually no, looking again it is C.", "C"),
        ("Answer: B. Sorry, I meant C.", "C"),
        ("\\boxed{B}\nOn second thought, the camera is facing C.", "C"),
        ("B\nCorrection: C", "C"),
        ("The answer is B. Wait, no. It's C.", "C"),
        ("Conclusion: B", "B"),
        ("### Conclusion\nB, since the park is on the left.", "B"),
        ("> **B**", "B"),
        ("答案\uff1aB", "B"),
        ("正确答案是B。", "B"),
        ("答えはBです。", "B"),
        ("La respuesta es B.", "B"),
        ("La réponse est B.", "B"),
        ("Die richtige Antwort lautet B.", "B"),
        ("Ответ: B", "B"),
        ("\uff22", "B"),
        ("Ans\u200bwer:\xa0B ✅", "B"),
        ("The camera is facing direction B.", "B"),
        ("Arrow A has no park. The photo was taken looking along arrow B.", "B"),
        ("The street view corresponds to direction B.", "B"),
        ("Option B is correct.", "B"),
        ("B is the best match.", "B"),
        ("Therefore, B.", "B"),
        ("B because the park is on the left.", "B"),
        ("I'd go with D", "D"),
        ("If I had to guess, I’d say D.", "D"),
        ("I choose option D.", "D"),
        ("My best guess is D", "D"),
        ("**Final Answer**\nArrow C, since the road bends.", "C"),
        ("Final answer - C", "C"),
        ("Final Answer: The final answer is $\\boxed{C}$. I hope it is correct.", "C"),
        ('```json\n{"reason": "A or B lack a park", "final_answer": "C"}\n```', "C"),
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
        "◁think▷The answer is A, unless",
        "[THINK]The answer is A, unless",
        "<thinking>The answer is A, unless",
        "The answer is A, unless",
        "The answer is B. Actually no.",
        "The answer is B. Wait, that's wrong. Let me look at C",
        "The answer is B. However, C fits better.",
        "The answer is B. Or maybe C.",
        "The answer is B, but it could be C.",
        "The answer is A. Hmm, if the park is on the left, the answer is C.",
        "The answer is B? I cannot tell.",
        "If the park is on the left, the answer is A. If not, the answer is B.",
        "If the park is on the left, \\boxed{A}. If not, \\boxed{B}.",
        "I am not sure the answer is B.",
        r"\boxed{A} or \boxed{B}",
        r"\boxed{A}, \boxed{B}",
        r"It is not \boxed{A}.",
        r"\boxed{not A}",
        "Answer: A is incorrect.",
        "Answer:\nA. north, no park\nB. east, a park",
        "Conclusion: Arrow A points north while the view looks south.",
        "**Final Answer**\nArrow A has no park, and neither has C.",
        "The camera is not facing direction B.",
        "The camera is facing direction B or C.",
        "The camera is facing A. The camera is facing B.",
        "Suppose the camera is facing direction B.",
        "Is the camera facing B?",
        "I cannot tell whether it is C.",
        "Neither A nor B is correct.",
        "I wouldn't go with D",
        "I'd say a park is on the left.",
        "I'd go with C or D",
        "答案\uff1aA或B",
        "答案不是A",
        "La respuesta es A o B.",
        "La respuesta no es B.",
        "La respuesta es a la izquierda.",
        "Ответ: \u0412",
        "I ruled out:\nA",
        "A\nor\nB",
        "Arrow A: there is no park here.",
        "A) has the park on the left, like C",
        "~~B~~",
        "The answer is A. That was a mistake.",
        "The answer is A. Let me think again. B has the park on the left",
        "The answer is A. Seen properly, the answer would be \\boxed{B}.",
        "By shape alone, the answer should be A. Now the buildings along C",
        "Answer: A (50%), B (50%)",
        r"End with a letter, e.g. \boxed{A}.",
        'Reply in the form "Answer: A".',
        "Si el parque está a la izquierda, la respuesta es A.",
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
