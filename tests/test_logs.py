"""Logs of other tools, and the tasks that we write for them.

The files in data/logs were written by lm-evaluation-harness 0.4.13 and Inspect 0.3.298, on the output of `searcheval
tasks`, against a stand-in server. Its answers are four best paths, one with a move too many, and one that is cut off.
`inspect.json` has had its events removed.
"""

import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from searcheval.api import diagnose
from searcheval.errors import InputError
from searcheval.model.run import open_run
from searcheval.store.settings import load_settings
from searcheval.study.cli.app import app
from searcheval.study.cli.task_files import batch_request, task_records
from searcheval.tasks.graphs import make_task
from searcheval.tasks.planner import optimal_paths
from searcheval.tasks.prompts import build_prompt
from searcheval.tasks.records import read_answers, score_file, score_record, score_table
from searcheval.tasks.task import OBJECTIVES, relabel
from searcheval.traversal.trials import trials

DATA = Path(__file__).parent / "data"
RECORDS = list(task_records(load_settings(profile="smoke")))


def save(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def completion(text, why="stop"):
    return {"model": "m", "choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": why}]}


@pytest.mark.parametrize("name", ["lm-eval.jsonl", "inspect.eval", "inspect.json"])
def test_logs_that_the_tools_wrote(name):
    cut = "serialization" if name == "lm-eval.jsonl" else "out_of_tokens"  # the harness logs no finish reason
    outcomes = Counter(line["outcome"] for line in score_file(DATA / "logs" / name))
    assert outcomes == {"optimal": 4, "hallucinated_edge": 1, cut: 1}


def test_the_harness(tmp_path):
    (line,) = score_file(DATA / "misread" / "lm-eval-samples.jsonl")
    assert (line["path"], line["outcome"], line["id"]) == (["0", "1", "2"], "optimal", 0)
    sample = json.loads((DATA / "logs" / "lm-eval.jsonl").read_text().splitlines()[0])
    sample |= {"doc": {"output": "the right answer"}, "filtered_resps": ["7"], "resps": [sample["resps"][0] * 2]}
    lines = score_file(save(tmp_path / "a.jsonl", [sample, sample | {"filter": "another"}]))
    assert [line["outcome"] for line in lines] == ["optimal"] * 2
    with pytest.raises(InputError, match="generate_until"):
        score_record(sample | {"resps": [[["-1.5", "False"]]]})


def test_a_batch_meets_its_input_by_id(tmp_path, capsys):
    requests = save(tmp_path / "in.jsonl", (batch_request(record, "m") for record in RECORDS))
    bodies = [completion(f"Path: {record['target']}") for record in RECORDS[:-2]]
    bodies += [completion("Hm", "length"), {"error": {"message": "overloaded"}}]
    lines = [
        {"id": "batch_req_1", "custom_id": record["id"], "response": {"body": body}, "error": None}
        for record, body in zip(RECORDS, bodies, strict=True)
    ]
    output = save(tmp_path / "out.jsonl", [*lines[::-1], lines[0] | {"response": None, "error": {"code": "expired"}}])
    for tasks in (requests, save(tmp_path / "tasks.jsonl", RECORDS)):
        table = score_table(output, tasks)
        assert table.outcome.tolist() == ["out_of_tokens"] + ["optimal"] * 6 and table.id[6] == RECORDS[0]["id"]
        assert "requests failed: 2 (first at" in capsys.readouterr().err
    with pytest.raises(InputError, match="line 2: .*--tasks"):
        score_file(output)
    with pytest.raises(InputError, match="has no task with the id"):
        score_file(output, save(tmp_path / "other.jsonl", task_records(load_settings(profile="smoke", seed=1))))
    report = diagnose(traces=output, profile="smoke", out=tmp_path / "run", settings={"tasks": requests})
    assert report.tables("behaviour")["traces"].optimal.sum() == 6


def test_chats_and_responses():
    asked, answer = {"role": "user", "content": [{"type": "text", "text": RECORDS[1]["input"]}]}, RECORDS[1]["target"]
    said = {
        "role": "assistant",
        "content": [{"type": "reasoning", "text": "Path: 1"}, {"type": "output_text", "text": answer}],
    }
    for record in (
        {"messages": [{"role": "system", "content": "Be brief."}, asked, said]},
        {"messages": [asked], "response": completion(answer)},
        {"input": [asked], "response": {"object": "response", "output": [{"type": "reasoning"}, said]}},
        {"prompt": RECORDS[1]["input"], "choices": [{"text": answer}]},
        RECORDS[1] | {"text": answer, "choices": [{"text": "a choice of the data set"}]},
    ):
        assert score_record(record)["outcome"] == "optimal"
    with pytest.raises(InputError, match="no 'text'"):
        score_record({"messages": [asked]})


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("phrasing", range(3))
def test_a_prompt_of_ours_gives_its_task_back(objective, phrasing):
    for seed in range(8):
        task = make_task("tree", 7, 3, objective, seed=seed)
        task = (
            relabel(task, ["New York, NY", "007", "St. Louis", "Zoë", "a", "Room 1", "Room 10"]) if seed % 2 else task
        )
        task = replace(task, edges=tuple((u, v, 1 + seed / 4) for u, v, _ in task.edges), directed=seed > 5)
        prompt = build_prompt(task, phrasing, seed % 3 > 0).text
        found = read_answers([{"prompt": prompt, "text": ""}])[0].task
        assert (found.edges, found.objective, optimal_paths(found)) == (task.edges, objective, optimal_paths(task))
    with pytest.raises(InputError, match="nor ours"):
        score_record({"prompt": "\nand one more\n".join(prompt.rsplit("\n", 4)[:2]) + prompt[-90:], "text": ""})


def test_the_prompts_are_those_of_a_run(tmp_path):
    run = open_run("control", profile="smoke", out=tmp_path, settings={"phrasings": 2})
    for trial, record in zip(trials(run, "base"), task_records(run.settings), strict=True):
        assert record["input"] == build_prompt(trial.task, trial.phrasing, run.settings.shots).text


@pytest.mark.slow
def test_the_commands(tmp_path):
    (graph := tmp_path / "g.txt").write_text("".join(f"n{i} n{i + 1} 2\n" for i in range(9)))
    printed = CliRunner().invoke(app, ["tasks", "--graph", str(graph), "--suite", "long", "--count", "3"]).stdout
    records = [json.loads(line) for line in printed.splitlines()]
    assert len(records) == 3 and all(score_record(r | {"text": r["target"]})["optimal"] for r in records)
    code = (
        "import sys; from searcheval.study.cli.app import app; app(standalone_mode=False); exit('torch' in sys.modules)"
    )
    for words in (["tasks", "--batch", "m"], ["score", DATA / "logs" / "inspect.eval"]):
        assert subprocess.run([sys.executable, "-c", code, *words], capture_output=True, check=True).stdout
