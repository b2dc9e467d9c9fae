"""The chapter on behaviour, from a file of answers."""

import json
import re

import pytest

from searcheval.errors import InputError
from searcheval.model.run import open_run
from searcheval.traversal.reports.own_traces import file_finding, file_study, show_reading

MUSING = "Let me list the ways to get there, one at a time. " * 5 + "The first of"


def record(graph, text="Path: 0, 1, 2, 3", **more):
    "A line of 7 nodes, told from others by one weight."
    return {"edges": [[n, n + 1, 1 + graph * (n == 5)] for n in range(6)], "start": 0, "goal": 3, "text": text} | more


@pytest.fixture
def study(tmp_path):
    def tables(records):
        path = tmp_path / "answers.jsonl"
        path.write_text("\n".join(map(json.dumps, records)))
        run = open_run("no/such-model", traces=path, out=tmp_path / "run", settings="resamples=200")
        found = run.study("behaviour", file_study)
        assert run.folder.manifest["model"]["name"] == "answers.jsonl"
        show_reading(found)
        assert not re.search(r"\b(nan|undefined)\b", file_finding(found), re.I)
        return found

    return tables


def test_models_are_kept_apart(study):
    texts = {"<b>right</b>": "Path: 0, 1, 2, 3", "wrong": "Path: 0, 3"}
    tables = study(record(graph, text, model=model) for model, text in texts.items() for graph in range(24))
    solved = tables["scores"].query("split == 'all' and score == 'optimal'")
    assert solved[["model", "estimate", "n"]].to_numpy().tolist() == [["<b>right</b>", 1, 24], ["wrong", 0, 24]]
    assert tables["claims_by_model"].query("id == 'behaviour.full_path'").verdict.tolist() == [
        "contradicted",
        "supported",
    ]
    claims = tables["claims"].set_index("id")
    assert claims.verdict["behaviour.full_path"] == "contradicted" and "right" in claims.reason["behaviour.full_path"]
    fall = claims.loc["behaviour.validity_falls"]
    assert fall.verdict == "not measurable" and "replay needs the model" in fall.reason
    assert "<b>" not in file_finding(tables)


@pytest.mark.parametrize(("named", "graphs"), [(False, 1), (True, 12)])
@pytest.mark.slow
def test_answers_on_one_graph_count_once(study, named, graphs):
    tables = study(record(0, goal=2 + n % 2, graph_id=n if named else None) for n in range(12))
    assert tables["claims"].set_index("id").n["behaviour.prefix"] == graphs


def test_cut_off_unread_and_unsolvable_answers_are_told_apart(study):
    unsolvable = record(0, "There is no path.", start=3, goal=0, directed=True)
    tables = study([record(0, MUSING), record(1, MUSING, truncated=False), record(2, "Sorry"), unsolvable])
    assert tables["traces"].outcome.tolist() == ["out_of_tokens", "serialization", "serialization"]
    assert tables["traces"].coverage.isna().tolist() == [True, False, False]
    assert tables["file"].iloc[0].to_dict() == {"answers": 4, "left_out": 1, "unread": 2}
    assert tables["unread"].place.tolist() == ["line 2", "line 3"]


def test_a_file_with_nothing_to_walk_is_refused(study):
    with pytest.raises(InputError, match=r"answers\.jsonl: none of its tasks"):
        study([record(0, goal=0)])
