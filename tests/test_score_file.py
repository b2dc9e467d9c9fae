import gzip
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from searcheval.errors import InputError
from searcheval.tasks.files import read_text
from searcheval.tasks.records import score_file, score_record, score_table

GOOD = {"edges": [["Zoë", 1], [1, 2]], "start": "Zoë", "goal": 2, "text": "Path: Zoë, 1, 2"}
WRONG = GOOD | {"text": "Path: Zoë, 2", "id": 7}
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in (GOOD, WRONG))
KEYS = ["path", "valid", "optimal", "error", "error_step", "outcome", "prefix3", "edit_distance", "coverage", "id"]
EXPECTED = [
    dict(zip(KEYS, values, strict=False))
    for values in (
        [["Zoë", "1", "2"], True, True, None, None, "optimal", True, 0, 1],
        [["Zoë", "2"], False, False, "hallucinated_edge", 1, "hallucinated_edge", False, 1, 2 / 3, 7],
    )
]
SAVED = {
    **{
        name: LINES.encode(name)
        for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
    },
    "crlf": LINES.replace("\n", "\r\n").encode(),
    "cr": LINES.replace("\n", "\r").encode(),
    "blank lines": ("\n" + LINES.replace("\n", "\n \n")).encode(),
    "key case": LINES.replace('"edges"', '"Edges"').replace('"text"', '" TEXT"').encode(),
    "array": json.dumps([GOOD, WRONG]).encode(),
    "pretty array": json.dumps([GOOD, WRONG], indent=2).encode(),
    "pretty objects": (json.dumps(GOOD, indent=2) + "\n" + json.dumps(WRONG, indent=2)).encode(),
    "title": ("My traces [March]\n\n" + LINES).encode(),
    "comments": ("# traces\n" + LINES + "// end\n").encode(),
    "joined files": b"".join(line.encode("utf-8-sig") for line in LINES.splitlines(keepends=True)),
}


@pytest.fixture
def saved(tmp_path):
    def save(data):
        path = tmp_path / "traces.jsonl"
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return path

    return save


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(saved, name):
    results = list(score_file(saved(SAVED[name])))
    assert results == EXPECTED
    assert list(results[1]) == KEYS


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SAVED["utf-16"])))
    assert list(score_file("-")) == EXPECTED


@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        ({"objective": "Shortest path", "goal": 1}, "optimal"),
        ({"goal": 1.0, "edges": [[0.0, 1.0, 5], [0, 2, "1"], [2, 1, {"weight": 1}]]}, "suboptimal"),
        ({"goal": 1, "directed": "true", "edges": [[1, 0], [0, 2], [2, 1]]}, "hallucinated_edge"),
        ({"goal": 1, "truncated": True}, "out_of_tokens"),
        ({"objective": "max_reward", "goal": None, "rewards": {"1": 3}}, "optimal"),
        ({"goal": 1, "text": None}, "premature_stop"),
        ({"objective": "reward", "rewards": [0, 3, 4]}, "suboptimal"),
        ({"rewards": [0, 3, 4]}, "suboptimal"),
        ({"objective": "fixed-horizon", "moves": 1, "rewards": {"2": -1}}, "optimal"),
    ],
)
def test_options(options, outcome):
    assert score_record({"edges": [[0, 1], [0, 2]], "start": 0, "text": "Path: 0, 1"} | options)["outcome"] == outcome


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"edges": "a-b"}, "edges must be a list"),
        ({"edges": [[1, 2], [1]]}, "edge 2 must be"),
        ({"edges": [[1, None]]}, "each end of edge 1"),
        ({"edges": [["Zoë", 2, "far"]]}, "weight of edge 1 must be a number"),
        ({"edges": [["Zoë", 2, float("nan")]]}, "must be a number"),
        ({"edges": [["Zoë", 2, -1]]}, "weights of 0 or more"),
        ({"start": "Zo\ne"}, "is not a node"),
        ({"goal": None}, "needs a goal"),
        ({"text": 7}, "text must be a string"),
        ({"text": "x" * 1_000_001}, "limit of 1,000,000 characters"),
        ({"directed": "maybe"}, "true or false"),
        ({"objective": "longest"}, "choose from shortest, reward, horizon"),
        ({"objective": "reward"}, "needs rewards"),
        ({"objective": "reward", "rewards": {"9": 1}}, "'9', which is not a node"),
        ({"objective": "reward", "rewards": [1, 2, 3]}, "numbered from 0"),
        ({"objective": "horizon", "rewards": {}}, "needs moves"),
    ],
)
def test_a_bad_record_is_refused_before_any_result(saved, change, cause):
    path = saved(LINES + "\n" + json.dumps(GOOD | change))
    with pytest.raises(InputError, match=cause) as error:
        score_file(path)
    assert str(error.value).startswith(f"{path}, line 4: ") and "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "no records"),
        ("graph,start\n1,2\n", "line 1: expected a JSON object"),
        (LINES[:-9], "line 2: not valid JSON"),
        (LINES[1:], "line 1: expected a JSON object"),
        (LINES.replace("}\n", "\n", 1), "line 1: not valid JSON"),
        (LINES + "[1, 2]", "line 3: expected a JSON object"),
        (LINES + "[]\n" + LINES, "line 3: expected a JSON object"),
        ("not json\n" * 9 + LINES, "line 1: expected a JSON object"),
        (json.dumps([GOOD, WRONG])[:-1], "not closed"),
        ('edges,start,text\n"[[1, 2]]",1,Path: 1, 2\n', "line 2: 4 cells under a header of 3"),
        ('edges,start,text\n"[[1, 2]]",1,"Path: 1', "line 2: not a valid row"),
        ('{"start": 1}', "line 1: no 'edges'"),
        ('{"edges": ' + "[" * 100_000, "line 1"),
        (gzip.compress(LINES.encode(), mtime=0), "not (a )?text"),
    ],
    ids=range(14),
)
def test_a_bad_file_is_refused(saved, data, cause):
    with pytest.raises(InputError, match=f"traces.jsonl.*{cause}"):
        score_file(saved(data))


def test_read_text_names_what_is_wrong(saved, tmp_path):
    for path, cause in ((tmp_path / "absent", "no such file"), (tmp_path, "folder"), (saved("x" * 11), "limit of 10")):
        with pytest.raises(InputError, match=cause):
            read_text(path, limit=10)


ODD = {"edges": [["007", "NA"], ["NA", "7"]], "start": "007", "goal": "NA", "text": 'So,\n"Path": 007, NA'}


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_table_keeps_its_labels(saved, separator):
    table = pd.DataFrame([ODD | {"truncated": None}]).rename(columns=str.title).to_csv(sep=separator)
    assert list(score_file(saved("March answers\n\n" + table + separator * 5))) == [score_record(ODD)]
    assert score_record(ODD)["path"] == ["007", "NA"]


def test_a_file_records_and_a_data_frame_give_one_table(saved):
    frame = pd.DataFrame([GOOD, WRONG], index=["a", "b"])
    tables = [score_table(source) for source in (saved(LINES), iter([GOOD, WRONG]), frame)]
    assert all(table.outcome.tolist() == ["optimal", "hallucinated_edge"] for table in tables)
    assert tables[2].index.tolist() == ["a", "b"] and tables[2].error_step["b"] == 1
    assert list(score_table([]).columns) == KEYS[:-1]
    with pytest.raises(InputError, match=r"^row b: no 'start'"):
        score_table(frame.assign(start=["Zoë", None]))


@pytest.mark.parametrize("edges", [np.array([[0, 1]]), [(0, 1)], "[(0, 1)]", [{"source": 0, "target": 1, "weight": 2}]])
def test_edges_as_python_holds_them(edges):
    assert score_table({"edges": edges, "start": np.int64(0), "goal": 1.0, "response": "Path: 0, 1"}).optimal[0]


def question(*edges):
    listed = "".join(f"an edge between node {u} and node {v} with weight {w},\n" for u, v, w in edges)
    return f"The nodes are numbered from 0 to 2:\n{listed}Give the shortest path from node 0 to node 2.\n"


def test_nlgraph_records(saved):
    asked = question((0, 1, 1), (1, 2, 1), (0, 2, 5))
    record = {"question": asked, "answer": "0,1,2", "output": "The shortest path is 0,2.", "model": "m"}
    few_shot = record | {"question": question((0, 2, 1)) + asked}
    table = score_table(saved(json.dumps({"4": record, "5": few_shot})))
    assert table[["id", "model", "outcome"]].to_numpy().tolist() == [["4", "m", "suboptimal"], ["5", "m", "suboptimal"]]
    for change, cause in (({"question": "What is 2 + 2?"}, "not one of NLGraph's"), ({"response": ""}, "both")):
        with pytest.raises(InputError, match=cause):
            score_record(record | change)
    with pytest.raises(InputError, match="no 'text'"):  # the right answer is not the model's
        score_record({"question": asked, "answer": "0,1,2"})


def test_a_finish_reason_says_whether_the_tokens_ran_out():
    outcomes = [score_record(GOOD | {"text": "Hm", "finish_reason": why})["outcome"] for why in ("length", "stop")]
    assert outcomes == ["out_of_tokens", "serialization"]


def test_scoring_does_not_import_torch():
    code = "import sys, searcheval.tasks.records, searcheval.tasks.walkers; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_table_in_a_fence_a_question_with_no_break_spaces_and_a_missing_node(saved):
    fenced = '```csv\nedges,start,goal,text\n"[[1, 2]]",1,2,"Path: 1, 2"\n```\n'
    asked = "Nodes numbered from 0 to 1: an edge between node 0 and node 1 with weight 4. "
    asked += "Give the shortest path from node 0 to node 1."
    copied = json.dumps({"question": asked.replace(" ", "\u00a0"), "output": "Path: 0, 1"})
    assert [found["optimal"] for text in (fenced, copied) for found in score_file(saved(text))] == [True, True]
    with pytest.raises(InputError, match="name or number, not NaN"):
        score_file(saved(json.dumps(GOOD | {"edges": [["Zoë", 2], [float("nan"), 2]]})))
