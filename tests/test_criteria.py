from dataclasses import replace
from random import Random

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.metrics.pairwise import cosine_similarity
from statsmodels.formula.api import ols

from searcheval.stats.verdicts import judge
from searcheval.store.settings import load_settings
from searcheval.tasks.graphs import make_task
from searcheval.tasks.planner import optimal_paths
from searcheval.tasks.prompts import write_scratchpad
from searcheval.tasks.scoring import score, score_path
from searcheval.tasks.task import Task
from searcheval.tasks.walkers import legal_walk
from searcheval.traversal.measures.criteria_measures import (
    STATE_SCORES,
    Reading,
    backtracking_signature,
    exploration_signature,
    frontier_signature,
    goal_signature,
    layout,
    order_edits,
    state_scores,
    transition_signature,
)
from searcheval.traversal.planted.criteria import LAYERS, planted_readings, simulate
from searcheval.traversal.reports.criteria_grading import (
    ALL,
    CLAIMED,
    backtracking_rows,
    criteria_evidence,
    estimate,
    grade_tables,
    replay_rows,
)

# A - B - D - F is the path. C hangs from A, E from B, and G from C.
TREE = Task(tuple("ABCDEFG"), tuple((u, v, 1) for u, v in ("AB", "AC", "BD", "BE", "DF", "CG")), start="A", goal="F")
PATH = tuple("ABDF")
DEGREES = np.array([2, 3, 2, 2, 1, 1, 1])


def reading(attention=1.0, states=None, path=PATH, steps=3, blocks=3):
    attention = np.broadcast_to(attention, (steps, 2, blocks, 7)).astype(float)
    states = np.ones((steps + 1, 3, 7, 2)) if states is None else states
    return Reading("g", TREE, path, states, attention, attention * DEGREES)


@pytest.fixture
def sizes():
    return replace(load_settings(profile="quick"), topologies=("tree",), long_graphs=16, resamples=1000)


def test_goal_trend_matches_scipy_at_the_steps_before_the_goal_is_named():
    states, layers = np.random.default_rng(0).normal(size=(4, 4, 7, 5)), (0, 1, 2, 5)

    def trend(after, node):
        alike = [np.delete(cosine_similarity(layer)[node], node).mean() for layer in states[after]]
        return stats.pearsonr(layers, alike).statistic

    unnamed = ([1, 2, 3, 4, 6], [3, 4, 6], [6])
    found, _ = goal_signature(reading(states=states), layers)
    assert found["goal_r"] == pytest.approx(np.mean([trend(after, 5) for after in range(3)]))
    others = [np.mean([trend(after, node) for node in nodes]) for after, nodes in enumerate(unnamed)]
    assert found["other_r"] == pytest.approx(np.mean(others))


def test_a_trend_needs_three_layers_and_states_that_change():
    two = np.random.default_rng(0).normal(size=(4, 2, 7, 5))
    assert np.isnan(goal_signature(reading(states=two), (0, 1))[0]["goal_r"])
    assert np.isnan(goal_signature(reading(), (0, 1, 2))[0]["goal_r"])


def test_state_scores_match_scikit_learn():
    said, plain = np.random.default_rng(1).normal(size=(2, 3, 7))
    found = dict(zip(STATE_SCORES, state_scores(layout(TREE, PATH), said, plain)[1], strict=True))
    # Step 3 is at D. A and B are visited, C and E were passed over, F and G are unnamed.
    others, truth = [0, 1, 2, 4, 5, 6], [1, 1, 0, 0, 0, 0]
    assert found["probe"] == pytest.approx(balanced_accuracy_score(truth, said[1, others] > 0))
    assert found["among_named"] == pytest.approx(balanced_accuracy_score(truth[:4], said[1, others[:4]] > 0))
    assert found["plain"] == pytest.approx(accuracy_score(truth, plain[1, others] > 0))
    assert (found["lookup"], found["majority"]) == pytest.approx((0.75, 4 / 6))


@pytest.mark.parametrize(("holds", "grade"), [("named", "partly met"), ("visited", "met")])
def test_states_that_only_hold_what_was_named_neither_meet_the_criterion_nor_decay(sizes, holds, grade):
    def planted(suite):
        for found in planted_readings(suite, np.random.default_rng(0), False, sizes):
            held = getattr(layout(found.task, found.path), holds)[:, None, :, None]
            yield replace(found, states=np.ones_like(found.states) + held)

    rows = replay_rows(planted("long"), lambda: planted("dev"), LAYERS)["trials"]
    assert grade_tables(rows, ["tree"], 1000)["grades"].set_index("criterion").grade["State tracking"] == grade
    assert estimate("state", rows, 1000).value == 0
    assert (rows.probe_late.mean() < rows.probe_early.mean() - 0.1) == (holds == "named")


def test_equal_attention_a_mention_gives_ratio_one_but_not_per_node():
    sides = frontier_signature(reading(path=PATH[:3], steps=3))
    assert sides["depth_top"] == sides["depth_bottom"] == sides["frontier_top"] == 1
    # Step 2: C has 2 mentions, and A, D, E, F, G have 7. Step 3: E and G have 2, and A, B, C, F have 8.
    assert sides["depth_per_node_top"] == pytest.approx(np.mean([2 / (9 / 6), 1 / (10 / 6)]))
    assert sides["depth_per_node_bottom"] == pytest.approx(np.mean([(7 / 5) / (9 / 6), 2 / (10 / 6)]))


def test_entropy_over_neighbours_matches_scipy_whatever_the_sink_takes():
    attention = np.random.default_rng(0).random((3, 2, 3, 7))
    bits = [
        stats.entropy(attention[t, 1][:, near], base=2, axis=1) for t, near in enumerate(([1, 2], [0, 3, 4], [1, 5]))
    ]
    found, by_block = transition_signature(reading(attention * np.array([1, 0.1, 0.01])[:, None]))
    assert by_block[:, 0] == pytest.approx(np.mean(bits, axis=0))
    assert found["narrowing"] == pytest.approx(by_block[2, 0] - by_block[0, 0])
    assert np.isnan(transition_signature(reading(blocks=1))[0]["narrowing"])


def test_backtracking_pairs_descendants_now_with_the_same_nodes_ancestors_next():
    attention = np.ones((3, 2, 3, 7))
    attention[1, ..., [3, 4, 5]], attention[2, ..., 0] = 8, 8
    (row,) = backtracking_signature(reading(attention, path=PATH[:3]))  # the start has no ancestor
    assert [row[name] for name in ("step", "descendants", "ancestors", "ancestors_next")] == [2, 2, 0.25, 4]
    assert (row["raw_descendants"], row["raw_ancestors_next"]) == (32, 16)


def test_backtracking_r_is_the_partial_correlation_and_ignores_a_shared_trend():
    rng, step = np.random.default_rng(0), np.tile(np.arange(6), 60)
    rows = pd.DataFrame(
        rng.normal(size=(360, 3)) + step[:, None], columns=["descendants", "ancestors", "ancestors_next"]
    )
    rows = rows.assign(graph=np.repeat(np.arange(60), 6), step=step)
    left = [ols(f"{name} ~ ancestors + step", rows).fit().resid for name in ("descendants", "ancestors_next")]
    found = estimate("backtracking", rows, 1000)
    assert found.value == pytest.approx(stats.pearsonr(*left).statistic)
    assert found.low < 0 < found.high and rows.descendants.corr(rows.ancestors_next) > 0.6
    linked = estimate("backtracking_size", rows.assign(ancestors_next=rows.ancestors_next + rows.descendants), 1000)
    assert linked.low > 0.5 and linked.p_above < 0.01


def test_orders_by_hand():
    assert order_edits(TREE, "CBGED")[0] == 0
    assert order_edits(TREE, "BEDFCG")[1] == 0
    assert order_edits(TREE, "BDF", whole=True) == (0.5, 0.5)
    assert order_edits(TREE, ["X", "Y"]) == (1, 1)


@pytest.mark.parametrize("seed", range(5))
def test_every_legal_walk_begins_some_dfs(seed):
    task = make_task("clustered", 12, 5, seed=seed)
    assert order_edits(task, legal_walk(task, Random(seed))[1:])[1] == 0


def test_a_step_back_from_a_dead_end_is_part_of_a_dfs():
    found = exploration_signature(TREE, score_path(TREE, "ABEBDF"))
    assert (found["dfs"], found["coverage"]) == (0, 5 / 7)


def test_unreadable_and_cut_off_traces_have_no_coverage():
    assert exploration_signature(TREE, score(TREE, "I like trains.")) == {}
    assert exploration_signature(TREE, score(TREE, write_scratchpad(TREE, PATH).text[:90], truncated=True)) == {}


def test_a_model_with_no_step_is_not_measurable():
    rows = pd.concat(
        [backtracking_rows([reading(path=(), steps=0)]), pd.DataFrame({"graph": ["g"], "topology": "tree"})]
    )
    claims = judge(criteria_evidence(rows, 200)[0])
    assert list(claims.id) == list(CLAIMED) and set(claims.verdict) == {"not measurable"}
    assert claims.estimate.isna().all() and claims.reason.str.contains("a trial needs").all()
    grades = grade_tables(rows, ["line", "tree"], 200)["grades"]
    assert set(grades.grade) == {"not measurable"} and set(grades.topology) == {"line", "tree", ALL}


def test_a_model_with_no_errors_has_a_verdict_on_order():
    tasks = [make_task("tree", 15, 5, seed=seed) for seed in range(10)]
    scored = [exploration_signature(task, score_path(task, optimal_paths(task)[0])) for task in tasks]
    rows = pd.DataFrame(scored).assign(graph=range(10))
    order = judge(criteria_evidence(rows, 500, ["criteria.order"])[0]).iloc[0]
    assert (order.estimate, order.verdict) == (0, "contradicted")


def test_planted_effects_are_found_and_confounds_fool_only_the_papers_forms():
    settings = replace(load_settings(profile="paper"), resamples=1000)
    ours, literal = map(judge, simulate(np.random.default_rng(0), False, settings))
    assert "supported" not in set(ours.verdict) and set(literal.verdict) == {"supported"}
    assert set(judge(simulate(np.random.default_rng(0), True, settings)[0]).verdict) == {"supported"}
