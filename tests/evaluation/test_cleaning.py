"""One cleaner serves letters, open answers, verdicts, rewards, failure tags and trace lengths."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mapreason import m2sv
from mapreason.evaluation import clean_reply, final_answer, parse_verdict
from mapreason.m2sv.failures import read_tags

THOUGHTS = [
    ("<think>", "</think>"),
    ("<THINKING>", "</THINKING>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|><|begin_of_solution|>"),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
    ("<|channel>thought\n", "<channel|>"),
    ("<unused94>thought\n", "<unused95>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("analysis", "assistantfinal"),
    ("<th\u200bink>", "\uff1c/think\uff1e"),
]
WRONG = 'The answer is \\boxed{A}. {"tags": []}\nVerdict: incorrect'


@pytest.mark.parametrize(("opens", "closes"), THOUGHTS)
def test_no_reader_sees_thinking_finished_or_not(opens, closes):
    for thought in (opens + WRONG + closes, WRONG + closes):
        assert m2sv.parse_answer(thought + "B", 4) == final_answer(thought + "B") == "B"
        assert parse_verdict(thought + "Verdict: correct") is True
        assert m2sv.reward(thought + "B", {"options": "ABC", "answer": "B"}) == 1
    for reply in (opens + WRONG, opens + WRONG + closes, opens + "Hm." + closes + "B " + THOUGHTS[0][0] + WRONG):
        assert (m2sv.parse_answer(reply, 4), final_answer(reply), parse_verdict(reply)) == (None, "", None)
        assert read_tags(reply, "") is None


@pytest.mark.parametrize(("opens", "closes"), THOUGHTS[:-1])
def test_a_traces_length_counts_its_thinking_and_markup_but_no_token(opens, closes):
    assert m2sv.trace_length(f"{opens}Left, so{closes}**B**<|im_end|>") == 8
    assert m2sv.trace_length(f"{opens}Le\u200bft, so") == 3


@pytest.mark.parametrize(
    ("reply", "cleaned"),
    [
        ("B<|im_end|>\n<|im_start|>user\nSure?<|im_end|>\n<|im_start|>assistant\nA", "B"),
        ("<|im_start|>user\nIs it A?<|im_end|>\n<|im_start|>assistant\nB<|im_end|>", "B"),
        ("<|start_header_id|>assistant<|end_header_id|>\n\nB<|eot_id|>", "B"),
        ("<s>[INST] A? [/INST] B</s>", "B"),
        ("B<\uff5cend▁of▁sentence\uff5c>", "B"),
        ("<start_of_turn>model\nB<end_of_turn><eos><pad>", "B"),
        ("B<end_of_utterance>", "B"),
        ("Here is my thought process: A? Here is my response: B", "B"),
        ("<answer> B </answer><reasoning>Not A.</reasoning>", r"\boxed{B}"),
        ("<answer>It is <|begin_of_box|>B<|end_of_box|>.</answer>", r"Answer: It is \boxed{B}."),
        (r"$$\fbox{\textbf{B}}$$", r"\boxed{B}"),
        ("```text\n> ## __B__\n```", "B"),
        ("<p><b>Q&amp;A</b></p>", "Q&A"),
        ("~~A~~ \u200e\uff22\ufeff", "B"),
        ("\U0001d401 \u24b7", "B B"),
        ("1½ km², 10³", "1 1/2 km2, 10^3"),
        ("> 3, 2*3, a_b, $5, <B>", "> 3, 2*3, a_b, $5, <B>"),
        ("Cafe\u0301 \ud83d", "Café ?"),
        ("Analysis: I think so", "Analysis: I think so"),
        (None, ""),
    ],
)
def test_tokens_markup_and_unicode_forms(reply, cleaned):
    assert clean_reply(reply) == cleaned


def test_json_survives_when_markup_is_kept():
    said = '{"quote": "\uff02a\uff02 \\\\text{*b*} “c”"}'
    assert clean_reply(f"<think>Hm.</think><answer>{said}</answer>", keep_markup=True) == said


@given(st.text(), st.booleans(), st.booleans())
def test_any_text_comes_out_storable_and_visible(text, keep_thinking, keep_markup):
    cleaned = clean_reply(text, keep_thinking=keep_thinking, keep_markup=keep_markup)
    assert cleaned.encode().decode() == cleaned and not {"\x00", "\u200b", "\r"} & set(cleaned)


@given(st.text(), st.sampled_from(THOUGHTS[:3]))
def test_nothing_inside_a_thought_comes_out(text, marks):
    assert clean_reply(f"{marks[0]}{text}{marks[1]}B") == "B"
