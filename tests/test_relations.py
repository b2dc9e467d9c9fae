from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from searcheval.stats.verdicts import judge
from searcheval.tasks.graphs import make_task
from searcheval.tasks.planner import optimal_paths
from searcheval.tasks.prompts import build_prompt, write_scratchpad
from searcheval.tasks.scoring import score
from searcheval.traversal.measures.relation_labels import RELATIONS, Scene, surface_examples, true_relations
from searcheval.traversal.measures.relation_measures import (
    Cosines,
    RelationReading,
    attention_products,
    estimate_r2,
    from_draws,
    measure_relations,
    progress,
    success_evidence,
    surface_scores,
)


def scene_of(seed, step=2):
    task = make_task("tree", 13, 5, seed=seed)
    mentions = build_prompt(task).mentions + write_scratchpad(task, optimal_paths(task)[0]).mentions
    return Scene(f"graph {seed}", task, mentions, step)


def test_relations_agree_with_networkx():
    task = scene_of(0).task
    found, pairs = true_relations(task), list(combinations(task.nodes, 2))
    rooted, hops = nx.bfs_tree(task.graph, task.start), dict(nx.shortest_path_length(task.graph))
    for name, moves in (("adjacent", 1), ("hop2", 2), ("hop3", 3)):
        assert found[name].tolist() == [hops[u][v] == moves for u, v in pairs]
    assert found["branch"].tolist() == [nx.has_path(rooted, u, v) or nx.has_path(rooted, v, u) for u, v in pairs]
    assert set(np.array(task.nodes)[found["goal"]]) == set(nx.ego_graph(task.graph, task.goal, 2))


@pytest.mark.parametrize("step", [0, 3])
def test_the_path_is_asked_only_of_unnamed_nodes(step):
    scene = scene_of(1, step)
    named = {m.node for m in scene.mentions if m.role != "edge" and m.step <= step}
    assert set(np.array(scene.task.nodes)[scene.questions["path"][0]]) == set(scene.task.nodes) - named


def test_surface_features_do_not_see_later_steps():
    scene = scene_of(2)
    cut = replace(scene, mentions=[m for m in scene.mentions if m.step <= scene.step])
    for name in RELATIONS:
        assert np.array_equal(*(surface_examples(s)["surface"][name].features for s in (scene, cut)))


def test_the_sentence_gives_adjacency_away():
    scenes = [scene_of(seed) for seed in range(12)]
    means = surface_scores(scenes[:6], scenes[6:]).query("relation == 'adjacent'")
    assert means.surface.mean() > 0.99 and 0.6 < means.no_sentence.mean() < 0.95


def test_a_planted_direction_is_found_at_its_layer():
    rng = np.random.default_rng(0)

    def reading(seed):
        scene = scene_of(seed, 0)
        states = rng.normal(size=(3, 13, 6))
        states[1, :, 0] += 8 * true_relations(scene.task)["path"]
        return RelationReading(scene, states)

    found = measure_relations(map(reading, range(8)), map(reading, range(8, 18)), (0, 3, 6))
    accuracy = found.scores.query("relation == 'path'").groupby("layer").accuracy.mean()
    assert found.chosen["path"] == 3 and accuracy[3] > 0.95 and accuracy[6] < 0.7
    assert np.allclose(found.vectors[RELATIONS.index("path"), 1], [8, 0, 0, 0, 0, 0], atol=0.8)


def test_shared_noise_fools_only_the_pooled_cosine():
    vectors = np.eye(6, 400)[:, None] + np.random.default_rng(0).normal(size=(30, 400)) / 3
    cosines = Cosines(vectors, 200)
    assert abs(cosines.across_graphs("goal", "path")[0]) < 0.15 and cosines.pooled("goal", "path")[0] > 0.5
    vectors[RELATIONS.index("path")] = np.nan
    assert "does not repeat" in from_draws(Cosines(vectors, 200).across_graphs("goal", "path"), 30).obstacle


def test_r2_is_scikit_learns():
    data = np.random.default_rng(0).normal(size=(10, 20, 4))
    data[..., -1] += data[..., 0]
    data -= data.mean(1, keepdims=True)
    x, y = data[..., :-1].reshape(-1, 3), data[..., -1].ravel()
    assert estimate_r2(data.swapaxes(1, 2) @ data, 100).value == pytest.approx(LinearRegression().fit(x, y).score(x, y))


def test_attention_that_is_a_projection_is_explained_and_flat_attention_is_not_measurable():
    rng = np.random.default_rng(0)
    vectors, states = rng.normal(size=(1, 6, 30)), rng.normal(size=(8, 1, 13, 30))

    def r2(attention):
        readings = [RelationReading(scene_of(0), own, attention(own[0])) for own in states]
        return estimate_r2(np.concatenate([attention_products(reading, 0, vectors) for reading in readings]), 100)

    assert r2(lambda own: 50 + own @ vectors[0, RELATIONS.index("goal")]).value > 0.9
    assert r2(lambda own: rng.random(13)).value < 0.2
    assert "same on every node" in r2(lambda own: np.full(13, 0.1)).obstacle


def test_progress():
    task = scene_of(0).task
    text = write_scratchpad(task, optimal_paths(task)[0]).text

    def of(text, truncated=False):
        return progress(SimpleNamespace(trial=SimpleNamespace(task=task), score=score(task, text, truncated)))

    two_steps = text[: text.index("Step 3")]
    assert (of(text), of(two_steps), of("no steps here")) == (1, 0.4, 0)
    assert np.isnan(of(two_steps, truncated=True))


@pytest.mark.parametrize("outcome", [0.0, 1.0, np.nan])
def test_a_model_that_always_does_the_same_is_not_measurable(outcome):
    rows = pd.DataFrame({"graph": range(12), "accuracy": np.linspace(0, 1, 12), "topology": "tree", "relation": "path"})
    ours, _ = success_evidence(rows.assign(progress=outcome, success=outcome), 100)
    (row,) = judge({"relations.success": ours}).itertuples()
    assert row.verdict == "not measurable" and "nan" not in row.reason
