"""The attention measures, against token-by-token arithmetic, SciPy, NetworkX and planted data."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from searcheval.model.tokens import Tokens
from searcheval.stats.verdicts import judge
from searcheval.store.settings import load_settings
from searcheval.tasks.prompts import write_scratchpad
from searcheval.tasks.suites import make_suite
from searcheval.tasks.task import Task
from searcheval.traversal.attention import attention_finding
from searcheval.traversal.measures.attention_classes import (
    CLASSES,
    NEXT,
    Roles,
    class_mass,
    class_tokens,
    per_mention,
    scratchpad_mass,
    state_attention,
    step_roles,
)
from searcheval.traversal.measures.attention_dilution import dilution
from searcheval.traversal.measures.attention_orders import depth_profile, order_alignments, order_distances, order_ranks
from searcheval.traversal.measures.observations import key_groups, observe_job
from searcheval.traversal.planted.attention import World, blank_observation, failing_attempt, planted_replays, simulate
from searcheval.traversal.reports.attention_evidence import (
    attention_evidence,
    attention_row,
    beyond_dilution,
    guided_row,
)
from searcheval.traversal.reports.attention_tables import attention_tables
from searcheval.traversal.trials import Attempt
from searcheval.views.prose import pick

# A - B - C - D - E, with F on A and G on B.
COMB = Task(tuple("ABCDEFG"), tuple((u, v, 1) for u, v in ("AB", "BC", "CD", "DE", "AF", "BG")), start="A", goal="E")


def attending(blank, weigh):
    """`blank` with one head, whose weights on the keys are `weigh(step, group of each key)`."""
    job, found = observe_job(blank.attempt, ()), []
    for step, counts in enumerate(blank.tokens[:, NEXT], 1):
        groups = key_groups(job, step, NEXT, int(counts.sum()))
        row = weigh(step, groups) / weigh(step, groups).sum()
        found.append([*np.bincount(groups, row, len(counts)), *(stats.entropy(r, base=2) for r in (row, row[1:]))])
    found = np.array(found)[:, None, None, None].repeat(2, axis=1)
    return replace(blank, mass=found[..., :-2], entropy=found[..., -2], entropy_without_sink=found[..., -1])


def even(step, groups):
    return np.ones(len(groups))


def with_text(observation, text, steps):
    arrays = {
        name: getattr(observation, name)[:steps] for name in ("mass", "tokens", "entropy", "entropy_without_sink")
    }
    return replace(observation, attempt=Attempt(observation.attempt.trial, "guided", Tokens(text, (), ()), 0), **arrays)


@pytest.fixture(scope="module")
def comb():
    return attending(blank_observation("comb", COMB), even)


@pytest.fixture(scope="module")
def blanks():
    suite = make_suite("long", 12, ("line", "tree", "clustered"))
    return [blank_observation(name, task) for name, task in suite.items()]


@pytest.fixture(scope="module")
def replays(blanks):
    rng = np.random.default_rng(0)
    return [planted_replays(rng, [blank], World())[0] for blank in blanks]


def test_classes_of_a_hand_worked_step(comb):
    assert step_roles(comb)[1] == Roles("B", ("C", "G"), ("A",))
    assert class_tokens(comb)[1, NEXT, :5].tolist() == [1, 3, 3, 2, 4]  # each node's degree
    assert class_tokens(comb, first_only=True)[1, NEXT, :5].tolist() == [1, 1, 2, 1, 3]
    keys = comb.tokens[1, NEXT].sum()
    assert state_attention(comb)[1] == pytest.approx(8 / keys)
    assert np.allclose(per_mention(comb)[1, NEXT], 1 / keys)
    # So far the scratchpad has named B three times, C and G once each, A twice and F once.
    assert np.allclose(scratchpad_mass(comb)[1, NEXT, 0, 0] * keys, [3, 2, 2, 1])
    assert np.allclose(class_mass(comb, first_only=True).sum(-1), 1)


def test_roles_follow_illegal_moves(comb):
    lost = with_text(comb, write_scratchpad(COMB, tuple("ADAB")).text, 3)
    assert step_roles(lost)[1:] == [Roles("D", ("C", "E"), ("A",)), Roles("A", ("B", "F"), ("D",))]


def test_a_trace_with_no_step_has_empty_arrays(comb):
    empty = with_text(comb, "", 0)
    assert step_roles(empty) == [] and state_attention(empty).shape == (0,)
    assert class_mass(empty).shape == (0, 2, 1, 1, len(CLASSES))


def _back(groups):
    return np.arange(len(groups))[::-1]


HABITS = {
    "even": even,
    "previous token": lambda step, groups: 0.3 ** _back(groups) + 1e-4,
    "a growing sink": lambda step, groups: np.where(groups == 0, 300.0 * step, 1),
    "a shrinking sink": lambda step, groups: np.where(groups == 0, 3000.0 / step, 1),
    "a second sink": lambda step, groups: np.where(np.arange(len(groups)) == 5, 300.0, 1),
    "two peaks": lambda step, groups: np.where((np.arange(len(groups)) == 5) | (_back(groups) == 0), 300.0, 1),
    "the last label": lambda step, groups: np.where(_back(groups) == 4, 200.0, 1),
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_fixed_habit_stays_inside_the_range(blanks, habit):
    rows = pd.DataFrame([attention_row(attending(blank, HABITS[habit])) for blank in blanks[:3]])
    for name, slack in (("state", 1e-3), ("recent", 1e-3), ("entropy", 0.01)):
        assert (rows[name] >= rows[f"{name}_lowest"] - slack).all(), name
        assert (rows[name] <= rows[f"{name}_highest"] + slack).all(), name


def test_even_attention_is_predicted_exactly(comb):
    found = dilution(comb)
    assert np.allclose(found["state_by_token"], found["state"])
    assert np.allclose(found["entropy_highest"], np.log2(comb.tokens[1:, NEXT].sum(-1) - 1), atol=0.01)


def test_real_drift_leaves_the_range(blanks):
    drifting = attention_row(attending(blanks[1], lambda step, groups: np.where(groups == 1, step**2, 1.0)))
    assert drifting["recent"] > drifting["recent_highest"] + 0.2 and drifting["state"] < drifting["state_lowest"]
    logits = np.random.default_rng(0).normal(size=2000)
    cooling = attention_row(attending(blanks[1], lambda step, groups: np.exp(logits[: len(groups)] * 4 / step)))
    assert cooling["entropy"] > cooling["entropy_highest"] + 0.5


def test_orders_by_hand():
    bfs, dfs = order_ranks(COMB, tuple("ABC"))[:, -1]
    assert np.isnan(bfs[:3]).all() and bfs[3:].tolist() == [3, 4, 1, 2]
    assert "".join(COMB.nodes[index] for index in np.argsort(dfs)[:4]) == "DEGF"
    assert np.allclose(depth_profile(COMB, np.ones(7), total=True), [1, 2, 2, 1, 1])
    assert np.allclose(depth_profile(COMB, np.array([0, 0, 0, 0, 1, 0, 0])), [0, 0, 0, 0, 7])


def test_orders_against_networkx_and_scipy(blanks):
    trial = blanks[2].attempt.trial
    task, path = trial.task, trial.walk.path[:5]
    attention = np.random.default_rng(0).random((len(path), 1, len(task.nodes)))
    ranks = order_ranks(task, path)
    layers = (set(layer) - set(path) for layer in nx.bfs_layers(task.graph, task.start))
    for order, taken in enumerate((next(filter(None, layers)), set(task.frontier(path)))):
        rest = len(task.nodes) - len(taken)
        pattern = [0.95 / len(taken) if node in taken else 0.05 / rest for node in task.nodes]
        assert order_distances(ranks, attention)[order, -1, 0] == pytest.approx(
            stats.entropy(attention[-1, 0], pattern)
        )
        rho = stats.spearmanr(attention[-1, 0], -ranks[order, -1], nan_policy="omit").statistic
        assert order_alignments(ranks, attention)[order, -1, 0] == pytest.approx(rho)


def test_attention_that_follows_dfs_contradicts_no_algorithm(blanks):
    rng = np.random.default_rng(0)
    searching = [planted_replays(rng, [blank], World(frontier=100))[0] for blank in blanks]
    tables = [pd.DataFrame(map(row, searching)) for row in (attention_row, guided_row)]
    found = pick(judge(attention_evidence(*tables, 2000)), id="attention.no_algorithm")
    assert found.verdict == "contradicted" and found.reason.startswith("DFS")


@pytest.mark.parametrize(
    ("trace", "reason"),
    [
        (lambda replay: replay, "12 have no error"),
        (lambda replay: replace(replay, attempt=failing_attempt(replay.attempt.trial, 1)), "12 go wrong by step 2"),
        (lambda replay: replace(replay, attempt=failing_attempt(replay.attempt.trial, 5)), "does not vary"),
        (lambda replay: with_text(replay, "no idea", 0), "12 go wrong by step 2"),
    ],
)
def test_onset_is_not_measurable_without_spread_errors(replays, trace, reason):
    tables = pd.DataFrame(map(attention_row, replays)), pd.DataFrame(guided_row(trace(replay)) for replay in replays)
    found = pick(judge(attention_evidence(*tables, 200)), id="attention.entropy_onset")
    assert found.verdict == "not measurable" and reason in found.reason and "nan" not in found.reason


def test_tables_of_one_topology(replays):
    trees = replays[1::3]
    tables = attention_tables(iter(trees), iter(trees), 100)
    assert "no clustered or line graphs" in pick(tables["claims"], id="attention.topology").reason
    assert "nan" not in attention_finding(tables).lower()
    where = {"mentions": "all", "sink": "left out", "form": "mass", "step": 4, "query": "next"}
    heads = np.array([class_mass(tree)[3, NEXT] for tree in trees])
    assert pick(tables["classes"], **where, keys="current").estimate == pytest.approx(
        (heads[..., 1] / (1 - heads[..., 0])).mean()
    )
    assert np.isnan(pick(tables["classes"], **where, keys="sink").estimate)
    assert pick(tables["by_head"], step=4, query="next", layer=2, head=0).recent == pytest.approx(
        heads[:, 1, 0, 5].mean()
    )


@pytest.mark.slow
def test_planted_effects_are_found_and_confounds_are_not():
    settings = load_settings(profile="paper", phrasings=1, resamples=1000)
    assert set(judge(simulate(np.random.default_rng(0), True, settings)[0]).verdict) == {"supported"}
    ours, literal = map(judge, simulate(np.random.default_rng(0), False, settings))
    assert "supported" not in set(ours.verdict) and (literal.verdict == "supported").sum() >= 3


def test_a_change_between_two_predictions_does_not_ask_for_more_graphs():
    spread = np.linspace(-0.1, 0.1, 40)
    rows = pd.DataFrame({"graph": range(40), "entropy": 0.7 + spread, "entropy_lowest": 0.0, "entropy_highest": 1.4})
    for highest, settled in ((1.4, True), (0.7, False)):
        found = beyond_dilution(rows.assign(entropy_highest=highest), "entropy", "above", 1000)
        (verdict,) = judge({"attention.entropy": found}).itertuples()
        assert verdict.verdict == "inconclusive" and ("more graphs would not" in verdict.reason) == settled
