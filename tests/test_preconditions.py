"""No verdict where the data cannot carry one."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

from searcheval.api import diagnose
from searcheval.contents import claims as named
from searcheval.contents.registry import all_claims
from searcheval.dags.reconstruction import Rebuilt, reconstruction_evidence
from searcheval.model.models import CONTROL_FOLDER
from searcheval.model.run import outside_training
from searcheval.stats.preconditions import PRECONDITIONS, Fact, fact_table, gate
from searcheval.stats.verdicts import judge
from searcheval.store.folder import RunFolder
from searcheval.store.settings import load_settings
from searcheval.tasks.scoring import score
from searcheval.tasks.task import Task
from searcheval.traversal.drift import late_crossings
from searcheval.traversal.measures.competence import first_moves
from searcheval.traversal.reports.readout_tables import follows_edit

UNPROVEN = {named.PROVEN, named.PROVEN_TO_SUPPORT}


def rows(**verdicts):
    found = [
        (name.replace("_", ".", 1), 0.5, verdict, "its own reason", 0.01, "differs")
        for name, verdict in verdicts.items()
    ]
    return pd.DataFrame(found, columns=["id", "estimate", "verdict", "reason", "p", "size"])


def test_every_need_is_a_precondition_or_an_earlier_claim_of_the_chapter():
    for at, claim in enumerate(all_claims().values()):
        earlier = {name for name in list(all_claims())[:at] if name.partition(".")[0] == claim.id.partition(".")[0]}
        assert set(claim.needs) <= set(PRECONDITIONS) | earlier


def test_each_chapter_checks_all_that_its_claims_need(finished_run):
    folder = RunFolder(finished_run[0])
    for chapter in filter(folder.has, folder.manifest["chapters"]):
        needs = {need for name in folder.table(chapter, "claims").id for need in all_claims()[name].needs}
        checked = folder.table(chapter, "preconditions").precondition if folder.has(chapter, "preconditions") else ()
        assert needs - UNPROVEN - set(all_claims()) <= set(checked), chapter


@pytest.mark.parametrize("verdict", ["supported", "contradicted", "inconclusive"])
def test_a_failed_or_unchecked_precondition_withholds_the_verdict_and_keeps_the_estimate(verdict):
    claims = rows(ablation_targeted=verdict)
    assert gate(claims, fact_table([Fact(named.REPLAY, True, "")])).equals(claims)
    for facts, why in ((fact_table([Fact(named.REPLAY, False, "0.07")]), "0.07"), (None, "not checked")):
        row = gate(claims, facts).iloc[0]
        assert (row.verdict, row.estimate, row["size"]) == ("not measurable", 0.5, "")
        assert why in row.reason and pd.isna(row.p)


def test_a_claim_gets_no_verdict_without_its_premise():
    labels = fact_table([Fact(named.FRESH_LABELS, True, "")])
    assert gate(rows(rsa_alignment="supported", rsa_surface="supported"), labels).verdict[1] == "supported"
    assert gate(rows(rsa_alignment="inconclusive", rsa_surface="supported"), labels).verdict[1] == "not measurable"
    assert set(gate(rows(rsa_alignment="supported", rsa_surface="supported"), None).verdict) == {"not measurable"}


def test_an_unproven_instrument_can_show_an_effect_and_not_its_absence():
    walks = fact_table([Fact(named.REPLAY, True, ""), Fact(named.GUIDED, True, "")])
    for verdict, kept in (("supported", [True, False]), ("contradicted", [False, True])):
        found = gate(rows(patching_own=verdict, criteria_backtracking=verdict), walks)
        assert list(found.verdict == verdict) == kept


def test_a_lucky_first_move_is_not_walking():
    star = Task(tuple("ABCDE"), (("A", "B", 1), ("A", "C", 1), ("C", "D", 1), ("D", "E", 1)), start="A", goal="E")

    def walks(*paths):
        traces = [(str(n), star, score(star, f"Path: {paths[n % len(paths)]}")) for n in range(20)]
        return first_moves(named.FREE, traces, 100)

    assert walks("A, B").holds and not walks("A, B", "A, E").holds and not walks("C, D, E").holds
    assert walks("A, B", "A, E").detail == "0.50 against 0.50 by chance, n = 20"


def test_crossings_at_step_1_or_never_have_no_timing():
    trials = pd.DataFrame({"graph": range(40), "crossing": [1, float("inf")] * 20})
    assert not late_crossings(trials).holds and late_crossings(trials.assign(crossing=[1, 3] * 20)).holds


def test_a_surplus_of_recall_must_beat_that_of_shuffled_labels():
    def rebuilt(surplus):
        scores = pd.DataFrame({"graph": range(40), "layer": 0, "precision": 0.4, "recall": surplus})
        return Rebuilt(np.ones((1, 1)), None, scores.assign(f1=0.5, f1_grid=0.5))

    def verdict(probe, shuffled):
        return judge({"dag.recall": reconstruction_evidence(rebuilt(probe), rebuilt(shuffled), 500)["dag.recall"]})

    noise = np.random.default_rng(0).normal(0, 0.1, (2, 40))
    noise -= noise.mean(1, keepdims=True)
    same, more = verdict(0.66 + noise[0], 0.64 + noise[1]), verdict(0.66 + noise[0], 0.4 + noise[1])
    assert (same.verdict[0], round(same.null[0], 2), more.verdict[0]) == ("inconclusive", 0.24, "supported")


@pytest.mark.slow
def test_an_untrained_network_has_no_map_and_no_verdict_on_how_it_walks(tmp_path):
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(CONTROL_FOLDER)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "blank")
    transformers.AutoTokenizer.from_pretrained(CONTROL_FOLDER).save_pretrained(tmp_path / "blank")
    chapters = "behaviour,rsa,attention,drift,criteria,patching,ablation,steering"
    report = diagnose(tmp_path / "blank", chapters, profile="smoke")
    judged = report.claims.query("verdict in ('supported', 'contradicted')").id
    assert {name for name in judged if not name.startswith("rsa.")} <= {"behaviour.full_path", "behaviour.prefix"}
    assert report.claims.set_index("id").estimate.notna()["attention.no_algorithm"]
    assert set(report.tables("criteria")["grades"].grade) == {"not measurable"}
    tables = report.tables("rsa")
    assert not (tables["readout"].low > tables["readout"].null).any() and not follows_edit(tables)


def test_a_copy_of_the_control_model_is_studied_as_the_original_is(tmp_path, tiny_folder):
    copy = shutil.copytree(CONTROL_FOLDER, tmp_path / "anything")
    original, same, other = (load_settings(model=name) for name in ("control", copy, tiny_folder))
    assert same.recorded() | {"model": "control"} == original.recorded() and not outside_training(same)
    assert (other.objectives, other.graphs) != (original.objectives, original.graphs)
