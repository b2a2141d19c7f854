import csv
import json
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from m2sv_items import make_items

from mapreason import InputError, evaluation, m2sv, read_predictions
from mapreason._io.tables import read_table, write_csv

BLUEPRINT = pd.DataFrame(
    {"id": ["11", "12", "13"], "cluster": list("xyz"), "answer": list("ABC"), "azimuths": [[0, 90, 180]] * 3}
)


@pytest.fixture
def read(tmp_path):
    def read(text, blueprint=None, name="mine.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_predictions(tmp_path / name, blueprint)

    return read


def letters(table):
    return dict(zip(table.id, table.pred.fillna(""), strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "id,pred\n11,A\n12,C\n13,\n",
        "\ufeffID;Prediction\r\n11;a\r\n12; C \r\n13;\r\n;\r\n",
        "My results, 3 May\n\nid\tletter\n11\t(A)\n\n12\tC.\n13\n",
        "sep=;\n;intersection_id;letter\n0;11.0;A\n1;12.0;C\n2;13.0;\n",
        "```csv\nid,pred\n11,A\n12,C\n13,\n```\n",
        "id,pred\n11,A\nid,pred\n12,C\n13,n/a\n",
        'id,answer,response\n11,B,"Well,\n\\boxed{A}"\n12,B,The answer is C\n13,B,no idea\n',
        "id,pred,raw\n11,,\\boxed{A}\n12,C,see left\n13,,\n",
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(read, text):
    assert letters(read(text)) == {"11": "A", "12": "C", "13": ""}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header line"),
        ("name,pred\n11,A\n", "no header line with the column.* id"),
        ("id,pred\n", "no predictions"),
        ("id,pred\n11,\n12,\n", "is empty"),
        ("id,score\n11,1\n", "an answer .* or a reply"),
        ("id,pred\n11,A\n2.05157E+09,B\n", "row 3: the id was rounded by a spreadsheet"),
        ("id,pred\n11,A\n,B\n", "row 3: the id is missing"),
        ("id,pred\n11,0\n", "line 2: the prediction is 0"),
        ("id,raw\n11,left, so B\n", "line 2: 3 cells under 2 columns"),
        ('id,raw\n11,"never closed\n12,B\n', "line 2: .*quotes"),
        ("id,prediction,choice\n11,A,B\n", "more than one column"),
        ("id,pred\n11,A\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_csv_that_cannot_be_trusted_is_refused_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=rf"mine\.csv.*{message}"):
        read(text)


def test_the_authors_csv_keeps_failed_requests_apart_from_wrong_answers(read):
    table = read(
        "id,question,options,ground_truth,prediction,raw_response,correct\n"
        "11,\"Which?\nA\nB\",\"['A', 'B', 'C']\",A,A,\"So,\n\\boxed{A}\",True\n"
        "12,q,o,B,,no letter,False\n13,q,o,C,ERROR,timed out,False\n",
        BLUEPRINT,
    )
    assert list(table.status) == ["complete", "complete", "error"]
    assert list(table.correct) == [True, False, pd.NA]


def test_unknown_repeated_and_mismatched_ids_are_reported(read):
    with pytest.warns(UserWarning) as warned:
        table = read("id,pred,gold\n11,A,A\n11,a,A\n12,A,B\n12,B,B\n13,C,A\n99,A,A\n", BLUEPRINT)
    assert letters(table) == {"11": "A"}
    assert [str(each.message).partition("csv: ")[2] for each in warned] == [
        "2 ids (11, 12) repeated",
        "1 id (12) left out, as the repeats disagree",
        "1 id (99) unknown, and left out",
        "1 id (13) left out, as the file gives another right answer",
    ]
    with pytest.raises(InputError, match="no row can be scored"):
        read("id,pred\n98,A\n", BLUEPRINT)


def test_a_letter_that_the_item_does_not_offer_is_no_answer(read):
    assert letters(read("id,pred\n11,D\n", BLUEPRINT)) == {"11": ""}


def test_a_recorded_letter_is_kept_even_where_the_reply_says_otherwise(read):
    rows = [
        {"id": 11, "pred": "B", "gold": "A", "raw": r"\boxed{A}"},
        {"id": 12, "pred": "", "gold": "B", "raw": r"\boxed{B}"},
    ]
    assert letters(read(json.dumps({"results": rows}), BLUEPRINT, "theirs.json")) == {"11": "B", "12": ""}
    with pytest.raises(InputError, match=r"theirs\.json"):
        read('{"results": [', name="theirs.json")


def test_our_own_log_reads_back_from_its_file_or_its_folder(tmp_path):
    scores = m2sv.evaluate(evaluation.RandomModel(), make_items(tmp_path, "ABCABC"), tmp_path)
    (folder,) = tmp_path.glob("predictions/*")
    assert (
        letters(read_predictions(folder)) == letters(read_predictions(folder / "predictions.jsonl")) == letters(scores)
    )


@given(st.lists(st.text("ab,;\"\n\t|é' ", max_size=12).map(str.strip), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_text_survives_any_separator(tmp_path_factory, texts, separator):
    path = tmp_path_factory.getbasetemp() / "texts.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("id", "raw"), *enumerate(texts)])
    assert list(read_table(path, ["id"]).raw) == texts


def test_text_that_a_spreadsheet_would_run_is_written_as_text(tmp_path):
    write_csv(pd.DataFrame({"=name": ["=1+1", "@x", "-cmd", "-1.5", "plain"], "number": -1}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split() == [
        "'=name,number",
        "'=1+1,-1",
        "'@x,-1",
        "'-cmd,-1",
        "-1.5,-1",
        "plain,-1",
    ]


def test_json_lines_name_their_faulty_line_and_half_a_character_is_no_fault(read):
    for line in ("42", '{"id": 12, "ra', "[" * 5000):
        with pytest.raises(InputError, match=r"mine\.jsonl, line 3: not a whole JSON object"):
            read(f'{{"id": 11, "pred": "A"}}\n\n{line}\n', name="mine.jsonl")
    row = json.dumps({"id": 11, "raw": "\ud83d \\boxed{B}"})
    assert letters(read(row, name="mine.jsonl")) == letters(read(f"[{row}]", name="mine.json")) == {"11": "B"}


@given(st.text(st.characters(max_codepoint=0x2FF, exclude_categories=["C"])) | st.text("a_1 .é\n"))
def test_a_traces_length_is_its_words_and_marks(text):
    assert m2sv.trace_length(text) == len(re.findall(r"\w+|[^\w\s]", text))
