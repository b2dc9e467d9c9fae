"""The budget on made-up repairs, and the whole autopsy on models whose defect is known."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from searcheval import api
from searcheval.errors import InputError
from searcheval.model.programs import drive
from searcheval.model.run import open_run
from searcheval.stats.estimates import Estimate
from searcheval.store.folder import RunFolder
from searcheval.store.organisms import ORGANISMS, shipped_folder
from searcheval.study.verify import verify
from searcheval.tasks.prompts import build_prompt
from searcheval.tasks.repairs.tables import with_tables
from searcheval.traversal.diagnosis import _budget
from searcheval.traversal.repairs import edge
from searcheval.traversal.repairs.budget import CAUSES, cause_shares, main_cause, name_causes, repair_tests
from searcheval.traversal.repairs.cases import Case
from searcheval.traversal.repairs.edge import at_edge, rung_trials, search
from searcheval.traversal.repairs.matrix import TRUE_CAUSES, matrix_file, misses
from searcheval.traversal.repairs.result import Autopsy, edit_helps, holds_map
from searcheval.traversal.repairs.retrials import retrials, retry, variant
from searcheval.views.prose import pick

SMALL = {"autopsy_errors": 12, "edge_graphs": 16, "inside": "no"}


def tried(gains):
    return pd.DataFrame(
        {"case": at, "graph": at, "cause": cause, "arm": cause, "gain": gain, "failed": True, "repair": 0, "placebo": 0}
        for cause, own in gains.items()
        for at, gain in enumerate(own)
    )


def test_repairs_that_only_shake_the_answer_seldom_name_a_cause():
    rng = np.random.default_rng(0)
    studies = [tried({cause: rng.random(24) - rng.random(24) for cause in ("map", "control")}) for _ in range(60)]
    assert np.mean([bool(name_causes(study, repair_tests(study, 500))) for study in studies]) <= 0.12


def test_two_causes_share_the_budget_and_neither_is_named():
    study = tried({"map": [1] * 12 + [0] * 12, "state": [0] * 12 + [1] * 11 + [0.05]})
    named = name_causes(study, repair_tests(study, 2000))
    causes = [named.get(at, ["unexplained"])[0] for at in range(24)]
    budget = cause_shares(pd.DataFrame({"graph": range(24), "cause": causes}))
    assert budget.errors.tolist() == [0, 12, 11, 0, 0, 1] and main_cause(budget) is None


def test_to_be_surer_of_a_right_answer_rescues_nothing():
    surer = pd.concat([tried({"control": [0.015] * 24}).assign(failed=False)] * 8)
    once_wrong = pd.concat([surer, tried({"control": [0.0] * 24})], ignore_index=True)
    assert repair_tests(once_wrong, 500).passes.all() and name_causes(once_wrong, repair_tests(once_wrong, 500)) == {}


def test_a_model_that_falls_off_a_cliff_keeps_the_rung_below(monkeypatch):
    def solved(run, rung, split):
        right = 1 if rung == 1 else 0.04 * (rung == 2 and split == "dev")
        return Estimate(right, p_above=float(not right))

    monkeypatch.setattr(edge, "solved", solved)
    ladder = edge.ladder_table(open_run("control", profile="smoke"))
    assert ladder.query("graphs == 'fresh'").rung.tolist() == [2, 1] and edge.edge_of(ladder) == 1


def test_traces_that_ran_out_of_tokens_do_not_pass_for_right_ones():
    found = api.autopsy("control-drifts", profile="smoke", settings={"token_factor": 0.05, "rung": 3})
    assert found.errors.empty and "tokens ran out before any fault in 48 traces" in found.as_json()["caveat"]
    assert "tokens ran out" in str(found)


def test_the_diagnosis_repeats_the_autopsys_caveat():
    run = open_run("control-drifts", profile="smoke", settings={"token_factor": 0.05, "rung": 3})
    assert "Read this with care: tokens ran out before any fault in 48 traces" in _budget(run)[2]


@pytest.mark.parametrize(
    ("shares", "rung"), [([1] * 9, 9), ([0.1] * 9, 0), ([0.4] + [0] * 8, 1), ([1, 1, 0.95] + [0] * 6, 3)]
)
def test_the_search_at_the_ends_of_the_ladder_and_at_a_cliff(shares, rung):
    assert search(lambda n: Estimate(shares[n - 1], p_above=float(shares[n - 1] < 0.3)), 9)[0] == rung


def test_a_repairs_score_is_what_plain_transformers_gives():
    run, folder = open_run("control-flaky", profile="smoke"), shipped_folder("control-flaky")
    (trial,) = rung_trials(run, 4, 1, "dev")
    task, path = trial.task, trial.walk.path[:3]
    (found,) = drive(run.model, [retry(run.model, variant(run, Case(4, trial, path, "illegal move"), 0))])
    network, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    prompt = build_prompt(task, trial.phrasing, template=with_tables(task, ["colours"])).text
    context = f"{prompt}\n{found['colours']['text'].rpartition('Next:')[0]}Next:"
    assert "Step 3" in context and context.count("Reason") == prompt.count("Reason")

    def likelihood(label):
        ids = tokenizer(f"{context} {label}\n", return_tensors="pt").input_ids
        with torch.no_grad():
            return network(ids).logits[0, -3:-1].softmax(-1).gather(1, ids[0, -2:, None]).prod().item()

    expected = sum(map(likelihood, task.frontier(path))) / sum(map(likelihood, [*task.nodes, "None"]))
    assert found["colours"]["on_target"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", TRUE_CAUSES)
def test_an_organism_under_another_name_shows_its_defect(name, tmp_path):
    folder = shutil.copytree(shipped_folder(name), tmp_path / "model", ignore=shutil.ignore_patterns("card.json"))
    inside = name in ("control-drifts", "control-no-map")
    found = api.autopsy(folder, settings=SMALL | ({"inside": "yes"} if inside else {"autopsy_errors": 20}))
    assert found.cause == found.remedy == TRUE_CAUSES[name] and found.budget[found.cause] >= 0.6
    assert found.budget["control"] < 0.15 or name == "control-drifts"
    assert (found.edge is None) == (name == "control-no-map")
    if inside:
        readout = pick(found.tables["readout"], steps="failed late steps", chosen=True)
        assert holds_map(readout) == edit_helps(found.tables["edits"], "history vector") == (name == "control-drifts")


@pytest.mark.slow
def test_an_untrained_network_gets_no_cause():
    folder = shipped_folder("control-healthy")
    torch.manual_seed(0)
    network = AutoModelForCausalLM.from_config(AutoModelForCausalLM.from_pretrained(folder).config)
    found = api.autopsy(api.wrap_model(network.eval(), AutoTokenizer.from_pretrained(folder)), profile="smoke")
    assert (found.edge, found.cause, found.remedy, found.budget["unexplained"]) == (None, None, None, 1)


@pytest.mark.slow
def test_the_command_on_a_graph_of_your_own(command, tmp_path):
    edges = [(1, 5), (5, 3), (3, 8), (8, 2), (2, 7), (7, 4), (4, 6), (6, 9), (3, 10), (7, 11)]
    (graph := tmp_path / "rooms.csv").write_text("source,target\n" + "".join(f"Room {u},Room {v}\n" for u, v in edges))
    words = ["autopsy", "--model", "control-forgets", "--graph", graph, "--profile", "smoke", "--out", tmp_path / "run"]
    found = json.loads(command(*words, "--json").stdout)
    assert (found["edge"], found["cause"], list(found["budget"])) == (None, "state", list(CAUSES))
    assert sum(found["budget"].values()) == pytest.approx(1)
    assert "With Current and Visited supplied" in command(*words).stdout


@pytest.mark.slow
def test_what_a_model_wrote_stays_text(tmp_path):
    tables = api.autopsy("control-no-map", profile="smoke").tables
    tables["errors"]["written"] = "<script>alert(1)</script>\x1b[2J"
    found = Autopsy(tables, tmp_path)
    assert "&lt;script&gt;" in found._repr_html_() and "<script>" not in found._repr_html_()
    assert "\\x1b[2J" in str(found) and "\x1b" not in str(found)


@pytest.mark.slow
def test_other_chapters_work_at_the_edge_and_the_diagnosis_rests_on_the_budget():
    report = api.diagnose("control-drifts", ["drift", "diagnosis"], profile="smoke", settings=SMALL | {"at_edge": True})
    rung = report.tables("drift")["graphs_used"].rung[0]
    assert rung > 1 and report.tables("drift")["by_trial"].graph.str.startswith(f"long{rung}-rung").all()
    assert report.tables("diagnosis")["diagnoses"].locus[0] == "control" and "points at control" in report.summary
    assert all(check.passed for check in verify(RunFolder(report.path), 2, ["drift"]))


def test_a_wrong_turn_is_not_put_down_to_neighbours_that_the_model_had_listed():
    run = open_run("control", profile="smoke")
    (trial,) = rung_trials(run, 5, 1, "dev")
    cases = [Case(5, trial, trial.walk.path[:2], fault) for fault in ("illegal move", "wrong turn")]
    assert set(retrials(run, cases, "", most=1).query("arm == 'row of neighbours' and gain.notna()").case) == {0}


def test_graphs_that_the_user_chose_are_kept():
    fixed = {"rung": 4, "at_edge": True}
    assert at_edge(open_run("control", profile="smoke", settings=fixed)).rung == 4
    assert at_edge(open_run("control", profile="smoke", settings=fixed), moves=8).rung == 0
    assert at_edge(open_run("control", profile="smoke", settings=fixed | {"rung": 3}), branches=True).rung == 0
    assert at_edge(open_run("control", profile="smoke", settings=fixed, topology="tree")).rung == 0


def test_a_rung_that_the_model_has_no_labels_for_is_refused():
    with pytest.raises(InputError, match="no rung above 8"):
        api.autopsy("control", profile="smoke", settings={"rung": 9})


def test_the_shipped_matrix_covers_every_organism_and_has_no_miss():
    matrix = pd.read_csv(matrix_file())
    assert misses(matrix).empty and set(matrix.organism) == set(ORGANISMS[1:])
