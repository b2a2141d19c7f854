"""The rule judge on whole replies. Every label here is model-labelled."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mapreason import mapqa
from mapreason.evaluation import rule_verdict

FAR, MANY, TOWN = "How far is the mill from the ford?", "How many bridges cross the river?", "Which town is nearest?"

# A question, its reference, replies that must pass, and replies that must not.
CASES = [
    (
        "Is there a ford?",
        "No",
        [
            "no.",
            "The answer is no.",
            "No, there is no ford.",
            "**No** - the road ends at the bank.",
            "<think>Yes?</think>No",
        ],
        [
            *("I have no idea", "No idea", "No, I cannot tell", "no one knows", "There is no way to know", "No?"),
            *("Yes, no doubt", "No. Wait, yes.", "Not sure, no", "No, there is a ford.", "No/Yes"),
            *("No, it is hard to see", "No, the image is too small to read.", "No (low confidence)"),
            *("No... just kidding", "No. 5"),
        ],
    ),
    (
        "Is the mill north of the ford?",
        "Yes",
        ["Yes!", "Yes, the mill is north of the ford.", "Yes, because it is nearer the top."],
        [
            "Yes, it is not.",
            "Yes, it is south of the ford.",
            "Yes or no",
            "Yes, if north is up",
            "Yes. No.",
            "Yesterday",
        ],
    ),
    (
        "Which state is west of Maryland?",
        "Virginia",
        ["It's Virginia.", "The state west of Maryland is Virginia.", "Virginia is west of Maryland."],
        [
            *("West Virginia", "west virginia", "The state is West Virginia.", "It is west of Virginia"),
            *("Virginia West", "Maryland, Virginia", "Virginia, Maryland", "Maryland and Virginia"),
            *("Maryland is west of Virginia.", "Virginia is not west of Maryland.", "Virginia Beach"),
            *(r"West \boxed{Virginia}", "Virginia?", "Maryland, which is west of Virginia", "Virginia is in Maryland"),
            "It is Maryland. Virginia is west.",
        ],
    ),
    (
        TOWN,
        "York",
        [
            *("Based on the map, the nearest town is York.", "York, because it lies on the river."),
            *("I think it is York", "Leeds is 9 km off and York 4. So the nearest town is York."),
            *("Let me look.\n\nThe answer is York.", '"York"', "> York", "The town of York"),
            *("York is the nearest town.", "### Answer\nYork"),
        ],
        [
            *(
                "New York",
                "Yorktown",
                "York or Leeds",
                "not York",
                "Leeds, not York",
                "York, Leeds",
                "York\nLeeds",
            ),
            *("Maybe York", "Near York", "The town nearest York", "The town nearest to York", "York's neighbour"),
            *("York is the second nearest.", "York is the farthest.", "York, because Leeds is nearer"),
            *("~~York~~ Leeds", "If the answer is York, the map is odd.", "I doubt that the final answer is York"),
            *(r"Not \boxed{York}", r"\boxed{Leeds} or \boxed{York}", "\\boxed{York}\nActually, no: Leeds."),
            *("York. No, Leeds.", "[THINK]York", "The answer is York. So it is Leeds."),
            *("Leeds. The answer is York, some would say.", "York Road", "York is a town.\nLeeds is nearest."),
            *("The nearest town is east of York", "York is shown on the map."),
        ],
    ),
    ("Which unit?", "B1b", ["b1b", "B-1b"], ["B1a", "B1", "B1b2", "B11b", "1b"]),
    ("Which square?", "A4", ["A-4", "Square A4", "a4"], ["4", "B4", "A5", "A4 or A5", "A40"]),
    ("Which city?", "Kansas City", ["kansas city"], ["Kansas", "City", "North Kansas City"]),
    ("Which river?", "Ohio River", ["The Ohio", "Ohio"], ["Ohio Canal", "River", "Little Ohio River", "Ohio Lake"]),
    ("Which street?", "Fifth Avenue", ["5th Ave", "5TH AVE.", "Fifth Ave"], ["5th St", "25th Ave", "5 Ave", "Fifth"]),
    ("Which street?", "Twenty-First Street", ["21st St."], ["1st St", "20th Street"]),
    ("Which highway?", "US 40", ["U.S. 40", "US-40", "US Route 40"], ["I-40", "US 41", "US 40 Business"]),
    ("Which trail has the greatest length?", "12", ["12", "Trail 12"], ["13", "12 km", "12th"]),
    ("Which runway?", "16/34", ["Runway 16/34"], ["8/17", "16", "34/16/2"]),
    (
        MANY,
        "3",
        [
            *("**Final Answer**\n3", "<answer>3</answer>", "I see <|begin_of_box|>3<|end_of_box|> bridges.", "\uff13"),
            *("Three bridges cross the river.", "There are a total of 3 bridges.", "3.0", "$3$", "three (3)"),
        ],
        [
            *("at least 3", "3+", "3 or more", "> 3", "≥3", "≠ 3", "about 3 dozen", "-3", "3-4", "3 rivers", "3 km"),
            *("3rd", "3 at most", "up to 3", "3 of 5", "1/3", "3³", "3,4", "3 hundred", r"at least \boxed{3}"),
            *(r"\boxed{3} or 4", "3 because 4 is too many", "3%", "3*2", "3 tunnels", "thirty-three", r"$\geq 3$"),
            *("3 ± 1", "3, 3, 3, 4"),
        ],
    ),
    (MANY, "21", ["twenty-one", "Twenty one bridges"], ["twenty", "one", "twenty, one", "2 1"]),
    (MANY, "120", ["one hundred and twenty"], ["one hundred", "twenty"]),
    (MANY, "0", ["None", "zero", "There are no bridges."], ["No idea", "None of the labels is legible", "no"]),
    (
        "How many wells are within 2 km?",
        "2",
        ["2 wells are within 2 km."],
        ["There are wells within 2 km.", "within 2"],
    ),
    (
        FAR,
        "2 km",
        ["The mill is about 2 km from the ford.", "~2 km", r"$\approx 2\,\text{km}$", "2,000 m", "two kilometers away"],
        [
            "`**2** miles`",
            "**2** miles",
            "<|begin_of_box|>2<|end_of_box|> miles",
            "2 km²",
            "2 hours",
            "2 km (5 miles)",
            "over 2 km",
        ],
    ),
    (FAR, "2.5 km", ["2,5 km", "2½ km", "two and a half km"], ["25 km", "2,500 km", "2, 5 km", "2.5 mm"]),
    (FAR, "1.5", ["1 1/2", "1½", r"$1\frac{1}{2}$", "1-1/2"], ["11/2", "1/2", "15"]),
    (FAR, "0.5 miles", ["half a mile", "1/2 mi", ".5 mi"], ["5 miles", "half"]),
    ("How many metres is it?", "300 m", ["300", "310 metres"], ["300 ft", "3 00"]),
    ("How many feet is it?", "300 m", ["1000"], ["300"]),
    ("What is the elevation?", "1200", ["$1{,}200$", "1 200", "1,200 ft"], ["1.200", "-1200", "1200 acres", "12 00"]),
    ("What is the latitude?", "37°49'N", ["37° 49\u2032 N"], ["37°50'N", "37°49'S", "37°N", "37°49'"]),
    ("What is the bearing?", "45°", ["045°", "45 degrees", "45"], ["47°", "45%", "45 km"]),
    (
        "When was it taken?",
        "May 3, 1863",
        ["3rd of May 1863", "On May 3rd, 1863."],
        ["May 1863", "March 3, 1863", "before May 3, 1863"],
    ),
    ("When was it dug?", "1861-1865", ["1861 to 1865", "from 1861–1865"], ["1863", "1861"]),
    (
        "In which direction is the mill from the ford?",
        "southeast",
        ["S.E.", "SE", "south east", "Southeast (SE)", "The mill is southeast of the ford.", "To the south-east."],
        [
            "south",
            "south-southeast",
            "south, east",
            "The ford is southeast of the mill.",
            "From the southeast",
            "SE to NW",
        ],
    ),
    (
        "Going from Ely to Troy, which way do you head?",
        "north",
        ["You head north.", "Troy is north of Ely.", "northward"],
        ["Ely is north of Troy.", "north to south", "north then east", "north by east"],
    ),
    (
        "Is the mill or the depot closer to the river?",
        "The mill",
        ["The mill is closer.", "The mill is closer to the river than the depot."],
        [
            "The depot is closer to the mill.",
            "The mill or the depot",
            "The mill is farther.",
            "Depot, mill",
            "The mill is not closer.",
        ],
    ),
    (
        "List the towns from west to east.",
        "Ely, Troy, Rome",
        ["Ely, Troy and Rome", "Ely -> Troy -> Rome", "Ely, then Troy, then Rome", "1. Ely\n2. Troy\n3. Rome"],
        [
            "Rome, Troy, Ely",
            "Ely, Rome, Troy",
            "Ely, Troy",
            "Ely, Troy, Rome, Avon",
            "Ely, New Troy, Rome",
            "Ely, Troy or Rome",
        ],
    ),
    ("", "Ely, Troy, Rome", [], ["Rome, Troy, Ely"]),
    ("What are the stops?", "Ely → Troy → Rome", [], ["Rome, Troy, Ely"]),
    ("Which towns does the road pass through?", "Ely, Troy, Rome", [], ["Rome, Troy, Ely"]),
    ("What are the three highest peaks?", "Ely, Troy, Rome", [], ["Rome, Troy, Ely"]),
    (
        "Which two states meet here?",
        "Virginia and West Virginia",
        ["West Virginia & Virginia", "The two states are Virginia and West Virginia."],
        ["West Virginia", "Virginia", "West Virginia and West Virginia"],
    ),
    (
        "What is the highest hill, and how high is it?",
        "Bald Hill, 300 m",
        ["Bald Hill at 300 metres", "The highest hill is Bald Hill, with an elevation of about 300 m."],
        ["Bald Hill, 300 ft", "Bald Hill, over 300 m", "Little Bald Hill, 300 m"],
    ),
    ("Which airport?", "Provo (PVU)", ["Provo"], ["Ogden (PVU)", "Provo (OGD)"]),
    (MANY, "3 or more", [], ["more", "4 or fewer"]),
    (FAR, "More than 3 km", ["more than 3 kilometres"], ["3 km", "less than 3 km"]),
    ("What does the legend call it?", "car park", ["Car parks", "a carpark"], ["park", "car", "car park entrance"]),
    ("Is it paved?", "Not paved", ["not paved."], ["paved"]),
    ("哪个区?", "中正區", ["中正區。"], ["中山區", "不是中正區"]),
]


def verdicts(cases):
    return mapqa.judge(pd.DataFrame(cases, columns=["question", "answer", "raw"]), None).verdict.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(("question", "reference", "right", "wrong"), CASES, ids=[case[1] for case in CASES])
def test_no_wrong_answer_passes_and_no_right_one_is_called_wrong(question, reference, right, wrong):
    replies = [reference, *right, *wrong]
    said = dict(zip(replies, verdicts([(question, reference, reply) for reply in replies]), strict=True))
    assert said[reference] == "right"
    assert [reply for reply in right if said[reply] == "wrong"] == []
    assert [reply for reply in wrong if said[reply] == "right"] == []


@pytest.mark.parametrize(
    ("question", "reference", "reply", "verdict"),
    [
        ("Which symbol is nearest?", "522", "The nearest symbol is number 522", "right"),
        ("Which symbol is nearest?", "522", "The nearest symbol is number 523", "wrong"),
        ("Which symbol is nearest?", "522", "Either 522 or 523", "undecided"),
        ("What is the elevation of the hill?", "1,202 ft", "1,120 ft", "wrong"),
        ("What is the elevation of the hill?", "1,202 ft", "366 m", "right"),
        ("How deep is the channel?", "32 m", "30 m", "wrong"),
        ("How far is the peak of greatest height?", "2 km", "2.1 km", "undecided"),
        (FAR, "1,202 ft", "1,120 ft", "right"),
        (FAR, "10-15 km", "12 km", "undecided"),
        (TOWN, "York", "The nearest town is Leeds.", "wrong"),
        (TOWN, "York", "York, as the legend shows.", "undecided"),
        (TOWN, "York", f"{TOWN} York", "right"),
        ("Which street?", "Oak Street", "Elm Street", "wrong"),
        ("Which way is the mill from the ford?", "northeast", "It is north of the ford.", "wrong"),
        ("Which way is the mill from the ford?", "northeast", "The mill is northeast of the ford.", "right"),
        ("Which way is the mill from the ford?", "northeast", "The ford is northeast.", "undecided"),
        ("Is there a ford?", "No", "Yes, by the mill.", "wrong"),
        (MANY, "3", "I cannot tell.", "wrong"),
    ],
)
def test_plain_answers_are_decided_and_others_are_not(question, reference, reply, verdict):
    assert verdicts([(question, reference, reply)]) == [verdict]


def test_the_labelled_cases_get_no_false_pass(repository):
    cases = pd.read_json(repository / "tests/support/rule_cases.jsonl", lines=True, dtype=False)
    cases["verdict"] = verdicts(cases[["question", "reference", "reply"]].to_numpy())
    assert len(cases) == 200 and cases.query("not right and verdict == 'right'").empty
    assert len(cases.query("right and verdict == 'wrong'")) <= 1


NAMES = st.text("bcdfgklpqvxz", min_size=4, max_size=8).map(str.title)


@given(NAMES, NAMES, st.sampled_from([" ", ", ", " or ", " and ", "/", "-", ". ", "\n", " (", " is "]))
def test_a_name_beside_another_never_passes(name, other, between):
    if name != other:
        assert not rule_verdict(TOWN, name, name + between + other)
        assert not rule_verdict(TOWN, name, other + between + name)


PIECES = [
    "3",
    "1/2",
    " ",
    ",",
    ".",
    "-",
    "km",
    "to",
    " or ",
    "(",
    ")",
    "no",
    "a",
    "north",
    "because",
    "so ",
    "°",
    "'",
    "the",
]
PHRASES = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@given(st.sampled_from([FAR, MANY, TOWN, "", "A or B?"]), PHRASES, PHRASES)
def test_any_jumble_gets_a_verdict_and_matches_itself(question, reference, candidate):
    assert rule_verdict(question, reference, candidate) in (True, False, None)
    assert rule_verdict(question, reference, reference) == bool(reference.strip())
