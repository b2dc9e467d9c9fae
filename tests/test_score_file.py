import gzip
import io
import json
import subprocess
import sys

import pytest

from searcheval.errors import InputError
from searcheval.tasks.files import read_text
from searcheval.tasks.records import score_file, score_record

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
        ({"text": None}, "text must be a string"),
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
        ('{"start": 1}', "line 1: no 'edges'"),
        ('{"edges": ' + "[" * 100_000, "line 1"),
        (gzip.compress(LINES.encode(), mtime=0), "not (a )?text"),
    ],
    ids=range(12),
)
def test_a_bad_file_is_refused(saved, data, cause):
    with pytest.raises(InputError, match=f"traces.jsonl.*{cause}"):
        score_file(saved(data))


def test_read_text_names_what_is_wrong(saved, tmp_path):
    for path, cause in ((tmp_path / "absent", "no such file"), (tmp_path, "folder"), (saved("x" * 11), "limit of 10")):
        with pytest.raises(InputError, match=cause):
            read_text(path, limit=10)


def test_scoring_does_not_import_torch():
    code = "import sys, searcheval.tasks.records, searcheval.tasks.walkers; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
