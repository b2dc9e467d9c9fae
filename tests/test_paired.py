"""Two runs on the same trials."""

import json

import pandas as pd
import pytest
from scipy.stats import binomtest

from searcheval.api import autopsy, paired
from searcheval.errors import InputError
from searcheval.store.folder import RunFolder
from searcheval.study.collection import find_runs
from searcheval.study.paired import Change, changes, differences


def made_up(path, solved, model=None, **settings):
    about = {"graph": [f"base-{n}" for n in range(len(solved))], "phrasing": 0, "objective": "shortest"}
    traces = pd.DataFrame(about | {"mode": "free", "optimal": solved, "outcome": "some"})
    folder = RunFolder(path)
    folder.open(
        {"profile": "quick", "resamples": 20_000, "seed": 0} | settings,
        {"name": path.name, "identity": "a"} | (model or {}),
    )
    folder.save("behaviour", {"traces": traces, "replayed": pd.DataFrame(about | {"step": 1, "valid": True})}, 0, "cpu")
    return path


def test_the_difference_is_that_of_mcnemars_test(tmp_path, command):
    before = made_up(tmp_path / "base", [0] * 9 + [1] * 11 + [None])
    after = made_up(tmp_path / "tuned", [1] * 9 + [0] + [1] * 10 + [1, 1, 1], shots=0)
    found = paired(before, after)
    row = found.scores.set_index("measure").loc["best paths in free traces"]
    assert (row.before, row.after, row.n, row.rose, row.fell) == (0.55, 0.95, 20, 9, 1) and row.low > 0
    assert row.p == pytest.approx(2 * binomtest(9, 10).pvalue)  # Holm's correction, for two measures
    assert list(found.flips.query("after == 0").graph) == ["base-9"] and "tuned does better" in found.finding
    assert any("shots" in note for note in found.notes) and any("left out: 1" in note for note in found.notes)
    assert json.loads(command("compare", before, after, "--json").output)["scores"][0]["rose"] == 9
    assert "now wrong: base-9" in command("compare", before, after).output


def test_another_precision_is_pointed_out(tmp_path):
    runs = [made_up(tmp_path / dtype, [0, 1], {"dtype": dtype}) for dtype in ("float32", "int8")]
    assert "The runs also differ in dtype." in paired(*runs).notes


def test_other_tasks_under_the_same_ids_are_refused(tmp_path):
    with pytest.raises(InputError, match="different tasks.*seed"):
        paired(made_up(tmp_path / "a", [0, 1]), made_up(tmp_path / "b", [0, 1], seed=1))


def test_among_many_runs_an_adapter_is_set_beside_its_model(tmp_path):
    for name, model in (("base", {}), ("other", {}), ("adapter", {"adapts": "base"})):
        made_up(tmp_path / name, [0, 1], model)
    assert [(one.before, one.after) for one in changes(find_runs(tmp_path))] == [("base", "adapter")]


@pytest.mark.slow
def test_the_budget_moves_from_one_known_defect_to_another():
    runs = [
        autopsy(f"control-{name}", profile="smoke", settings="rung=3; autopsy_errors=12; autopsy_walks=2")
        for name in ("no-map", "forgets")
    ]
    budget = paired(*runs).budget.set_index("cause")
    assert budget.estimate["map"] < -0.8 and budget.estimate["state"] > 0.6 and budget.p["map"] < 0.05


@pytest.mark.parametrize("rose", [0, 1, 12, 23, 24])
def test_an_interval_allows_for_graphs_of_a_kind_that_was_not_seen(rose):
    trials = pd.DataFrame({"measure": "x", "graph": range(24), "before": 0, "after": [1] * rose + [0] * (24 - rose)})
    (row,) = differences(trials, "measure").itertuples()
    wilson = 1.96**2 / (24 + 1.96**2) - 1e-4  # for no event in 24
    assert -1 <= row.low <= rose / 24 - wilson and min(rose / 24 + wilson, 1) <= row.high <= 1


@pytest.mark.parametrize(("graphs", "gain", "counts"), [(8, 1.0, True), (7, 1.0, False), (10, 0.1, False)])
def test_a_change_needs_enough_graphs_and_an_interval_clear_of_zero(graphs, gain, counts):
    scores = differences(pd.DataFrame({"measure": "x", "graph": range(graphs), "before": 0, "after": gain}), "measure")
    assert scores.p[0] < 0.05
    assert ("does better" in Change("a", "b", scores, scores[:0], scores[:0], ()).finding) == counts
