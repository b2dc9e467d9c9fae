"""Steered steps against plain transformers, the choice of vector and scale, and planted outcomes."""

import re

import numpy as np
import pytest
import torch
from tiny import make_network

from searcheval.model.models import wrap_model
from searcheval.model.modes import replay_contexts
from searcheval.model.programs import drive
from searcheval.model.run import open_run
from searcheval.stats.verdicts import judge
from searcheval.tasks.planner import optimal_paths
from searcheval.traversal import steering
from searcheval.traversal.interventions.steering_vectors import (
    Push,
    Steering,
    best_scale,
    path_vector,
    repeats,
    scale_name,
    scales,
    spread_steps,
    steered_trial,
)
from searcheval.traversal.measures.observations import observations, replays_at
from searcheval.traversal.measures.relation_labels import RELATIONS
from searcheval.traversal.measures.relation_measures import measure_relations, readings
from searcheval.traversal.planted.steering import planted_steering
from searcheval.traversal.trials import trials


@pytest.fixture(scope="module")
def model(tokenizer):
    return wrap_model(make_network("llama", tokenizer), tokenizer)


def smoke(model, settings=""):
    return open_run(model, profile="smoke", topology="tree", settings="shots=0;" + settings)


def test_a_steered_step_matches_one_written_by_hand_and_a_zero_vector_changes_nothing(model, tokenizer):
    (trial,) = trials(smoke(model), "long", 1)
    walk, encode, vector = trial.walk, model.tokenizer.encode, np.random.default_rng(0).normal(size=32)
    pushes = Push("untreated", None, True), Push("zero", 0 * vector, True), Push("steered", vector, True)
    plain, zero, steered = drive(model, [steered_trial(model, Steering(walk, 1, (2,), pushes))])[0]["cases"]
    assert np.allclose(zero["next_scores"], plain["next_scores"], atol=1e-4)
    assert zero["on_path"] == pytest.approx(plain["on_path"], abs=1e-5)
    assert not np.allclose(steered["frontier_scores"], plain["frontier_scores"], atol=1e-2)

    opening = replay_contexts(model, walk)[1]
    listed = f"{opening.text} {', '.join(steered['frontier']) or 'None'}\n"
    network, start = make_network("llama", tokenizer), len(encode(listed + "Next:").ids)

    def add(_module, _inputs, states):
        states[0, len(opening.ids) - 1 : len(encode(listed).ids)] += torch.tensor(vector).float()

    network.model.layers[0].register_forward_hook(add)
    named = [encode(f"{listed}Next: {node}\n") for node in trial.task.nodes]
    for tokens, found in zip(named, steered["next_scores"], strict=True):
        with torch.no_grad():
            output = network(torch.tensor([tokens.ids]), output_attentions=True)
        scores = output.logits[0].log_softmax(-1)
        expected = sum(scores[at - 1, tokens.ids[at]] for at in range(start, len(tokens.ids)))
        assert expected == pytest.approx(found, abs=1e-3)

    query = next(i for i, ids in enumerate(zip(*(t.ids for t in named), strict=False)) if len(set(ids)) > 1) - 1
    (path,) = optimal_paths(trial.task)
    spans = [(m.start, m.end) for m in walk.prompt.mentions if m.role == "edge" and m.node in path]
    keys = [at for at, (a, b) in enumerate(tokens.offsets) if any(a < end and b > begin for begin, end in spans)]
    assert output.attentions[1][0, :, query, keys].sum(-1).mean() == pytest.approx(steered["on_path"], abs=1e-5)


@pytest.mark.slow
def test_the_vector_is_that_of_the_relations_chapter_and_test_graphs_play_no_part_in_any_choice(model):
    run = smoke(model, "edit_graphs=1;long_graphs=1;steered_steps=1")
    found, layers = path_vector(run), next(observations(run, "replay", "dev")).layers
    theirs = measure_relations(*(readings(replays_at(run, found.site, s)) for s in ("dev", "long")), layers)
    assert found.layer == 1 and np.allclose(found.vector, theirs.vectors[RELATIONS.index("path"), layers.index(1)])
    few, more = (steering.steering_study(smoke(model, f"edit_graphs={n};steered_steps=1")) for n in (1, 2))
    assert few["choice"].drop(columns="best_on_test").equals(more["choice"].drop(columns="best_on_test"))
    assert more["steps"].groupby("condition").size().tolist() == [2] * 5
    assert more["steps"].dropna(subset="on_path").condition.nunique() == 4


def test_with_no_vector_the_claims_are_not_measurable_and_say_why(model):
    tables = smoke(model, "probe_layers=2").study("steering", steering.steering_study)
    assert set(tables["claims"].verdict) == {"not measurable"} and set(tables["claims"].reason) == {steering.NO_VECTOR}
    assert not re.search(r"\bnan\b", steering.steering_finding(tables))


@pytest.mark.slow
def test_the_best_of_five_scales_on_test_gains_from_noise_and_a_scale_from_dev_does_not():
    rng, five, ours, papers = np.random.default_rng(0), scales(5), [], []
    for _ in range(20):
        dev, test = (planted_steering(rng, False, five, graphs=40) for _ in range(2))
        found, literal = steering.steering_evidence(test, five, best_scale(dev, five), 200)
        ours.append((found["steering.valid"][0].value, *judge(found).verdict.eq("supported")))
        papers.append((literal["steering.valid"].value, *judge(literal).verdict.eq("supported")))
    (gain, valid, attention), (inflated, _, fooled) = np.mean(ours, axis=0), np.mean(papers, axis=0)
    assert abs(gain) < 0.03 and inflated > 0.05
    assert max(valid, attention) < 0.1 < 0.3 < fooled


def test_a_planted_gain_is_found():
    rng, five = np.random.default_rng(1), scales(5)
    dev, test = (planted_steering(rng, True, five, graphs, phrasings=3, steps=8) for graphs in (12, 40))
    assert set(judge(steering.steering_evidence(test, five, best_scale(dev, five), 500)[0]).verdict) == {"supported"}


def test_if_every_scale_sets_off_repetition_the_smallest_is_used():
    steps = planted_steering(np.random.default_rng(0), False, scales(3), graphs=8)
    steps = steps.assign(valid=steps.condition == scale_name(2.5))
    assert best_scale(steps, scales(3)) == 2.5
    assert best_scale(steps.assign(repeats=steps.condition != "untreated"), scales(3)) == 0.5


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (" New York, NY, Albany, NY", False),
        (" Albany, NY, New York, NY, Albany, NY", True),
        (" Room 1111", False),
        (" Room 91, Room 91", True),
        (" the the the the the", True),
        ("", False),
    ],
)
def test_repetition_is_not_mistaken_for_labels_that_look_alike(line, expected):
    assert repeats(line, ("New York, NY", "Albany, NY", "Room 1111")) == expected


def test_steps_are_spread_over_any_path(model):
    walk = trials(smoke(model), "long", 1)[0].walk
    assert [spread_steps(walk, count) for count in (1, 2, 5, 8)] == [(3,), (2, 4), (1, 2, 3, 4, 5), (1, 2, 3, 4, 5)]
