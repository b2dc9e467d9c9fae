from contextlib import contextmanager

import numpy as np
import pytest
import torch
import transformers

from searcheval.contents.claims import REPLAY
from searcheval.model.engine.attribution import head_attributions
from searcheval.model.engine.routes import Engine
from searcheval.model.modes import replay_contexts
from searcheval.model.programs import drive
from searcheval.model.run import open_run
from searcheval.stats.preconditions import Fact, fact_table, gate
from searcheval.stats.verdicts import judge
from searcheval.traversal.effects import UNTREATED, changes, estimate_change
from searcheval.traversal.interventions.head_ablation import (
    Lesion,
    Lesioned,
    head_means,
    lesioned_steps,
    single_head_losses,
    text_losses,
)
from searcheval.traversal.interventions.head_ranking import effect_ranking, harm_rows
from searcheval.traversal.measures.criteria_measures import Reading, layout
from searcheval.traversal.measures.node_states import forks_of, node_sequences
from searcheval.traversal.reports.ablation_evidence import (
    RANDOM,
    ablation_evidence,
    planted_rows,
    random_change,
    ranked_change,
)
from searcheval.traversal.reports.ablation_tables import FixedProbe, reads_visited
from searcheval.traversal.trials import attempts, trials

HEADS = ((1,), (2,))


@pytest.fixture
def run(tiny_folder):
    return open_run(tiny_folder, topology="tree", profile="smoke")


@pytest.fixture(scope="module")
def network(tiny_folder):
    return transformers.AutoModelForCausalLM.from_pretrained(tiny_folder, attn_implementation="eager").eval()


@contextmanager
def by_hand(network, heads, start, mean=None):
    """Plain transformers with those heads replaced from token `start` on. Yields each block's head outputs."""
    seen = []

    def hook(block, outputs):
        outputs = outputs.clone().unflatten(-1, (4, -1))
        seen.append(outputs[0].clone())
        for head in heads[block]:
            outputs[:, start:, head] = 0 if mean is None else torch.tensor(mean[block, head])
        return outputs.flatten(-2)

    handles = [
        layer.self_attn.o_proj.register_forward_pre_hook(lambda _, args, block=block: hook(block, args[0]))
        for block, layer in enumerate(network.model.layers)
    ]
    with torch.no_grad():
        yield seen
    for handle in handles:
        handle.remove()


def loss(network, ids, first):
    scores = network(torch.tensor([ids])).logits[0].log_softmax(-1)
    return -sum(float(scores[at - 1, ids[at]]) for at in range(first, len(ids)))


def test_lesions_match_plain_transformers(run, network):
    (attempt,) = attempts(run, "replay", trials(run, "long", 1))
    walk, model, forks = attempt.trial.walk, run.model, forks_of(attempt, 2)
    start, nodes = len(walk.prompt.tokens.ids) - 1, walk.task.nodes
    mean = drive(model, [head_means(model, walk)])[0]["mean"]
    with by_hand(network, ((), ()), 0) as seen:
        network(torch.tensor([model.tokenizer.encode(attempt.tokens.text[: attempt.step_ends[3]]).ids]))
    assert np.allclose(mean, torch.stack(seen)[:, start:].mean(1), atol=1e-4)

    lesions = (Lesion("zero", HEADS), Lesion("mean", HEADS, mean), Lesion("all", HEADS, everywhere=True))
    (found,) = drive(model, [lesioned_steps(model, Lesioned(walk, lesions, forks, layer=1))])
    cases = {(case["condition"], case["step"]): case for case in found["cases"]}
    context, fork = replay_contexts(model, walk)[2], node_sequences(model, forks)[-1]
    options = [model.tokenizer.extend(context, f" {nodes[0]}{ending}").ids for ending in ",\n"]
    for index, lesion in enumerate(lesions):
        with by_hand(network, HEADS, 0 if lesion.everywhere else start, lesion.mean):
            state = network(torch.tensor([fork]), output_hidden_states=True).hidden_states[1][0, -1]
            score = np.logaddexp(*(-loss(network, ids, len(context.ids)) for ids in options))
        assert np.allclose(found["states"][index + 1, -1, -1], state, atol=1e-3)
        assert cases[str(index), 3]["frontier_scores"][0] == pytest.approx(score, abs=1e-3)
        assert cases[UNTREATED, 3]["frontier_scores"][0] != pytest.approx(score, abs=1e-2)


def test_losses_match_plain_transformers(run, network):
    walk, model, sentence = trials(run, "long", 1)[0].walk, run.model, "The bread is in the oven."
    text, single = drive(
        model,
        [text_losses(model, (sentence, (Lesion("", HEADS),))), single_head_losses(model, (walk, ((0, 0), (1, 2))))],
    )
    ids, first = model.tokenizer.encode(sentence).ids, len(model.tokenizer.encode("The").ids)
    with by_hand(network, HEADS, 1):
        assert text["loss"][1] == pytest.approx(loss(network, ids, first) / (len(ids) - first), abs=1e-4)
    expected = []
    for step, context in enumerate(replay_contexts(model, walk)[:3], 1):
        lines = f" {', '.join(walk.task.frontier(walk.path[:step]))}\nNext: {walk.path[step]}\n"
        with by_hand(network, ((), (2,)), len(context.ids) - 1):
            expected.append(loss(network, model.tokenizer.extend(context, lines).ids, len(context.ids)))
    assert single["loss"][2] == pytest.approx(np.mean(expected), abs=1e-3)


def test_the_probe_falls_when_the_signal_goes_and_not_when_states_shift(run):
    rng, (*dev, trial) = np.random.default_rng(0), trials(run, "long", 5)

    def states(trial):
        visited = layout(trial.task, trial.walk.path).visited
        return 3 * visited[:, None, :, None] + rng.normal(size=(len(visited), 2, visited.shape[1], 16))

    readings = [Reading(t.graph, t.task, t.walk.path, states(t), np.empty(0), np.empty(0)) for t in dev]
    probe, intact = FixedProbe(lambda: readings, 2), states(trial)[2, 1]
    assert probe.accuracies(trial, 3, intact) == {"probe": 1, "probe_threshold": 1}
    assert probe.accuracies(trial, 3, intact + 10) == {"probe": 1, "probe_threshold": 0.5}
    assert probe.accuracies(trial, 3, 0 * intact)["probe"] == 0.5
    assert probe.accuracies(trial, 1, intact) == {}


def supported(estimate):
    return judge({"ablation.targeted": estimate}).verdict[0] == "supported"


@pytest.mark.slow
def test_one_more_random_set_seldom_passes_though_it_does_over_graphs_alone():
    rng = np.random.default_rng(0)
    studies = [changes(planted_rows(rng, extra=0, spread=0.15), "valid") for _ in range(60)]
    over_graphs = sum(supported(estimate_change(p, "ranked heads, zeroed", RANDOM, 200, True)) for p in studies)
    assert sum(supported(ranked_change(paired, 200, True)) for paired in studies) <= 5 < over_graphs


@pytest.mark.parametrize(("sets", "verdict"), [(20, "supported"), (3, "inconclusive"), (1, "not measurable")])
def test_a_vital_set_is_found_given_enough_random_ones(sets, verdict):
    rows = planted_rows(np.random.default_rng(0), extra=0.6, spread=0.01, sets=sets)
    claims = judge(ablation_evidence(rows, 500)).set_index("id")
    assert list(claims.verdict[["ablation.targeted", "ablation.probe"]]) == [verdict] * 2


def test_the_interval_of_random_heads_covers_other_sets():
    rows = planted_rows(np.random.default_rng(0), extra=0, spread=0, sets=4, graphs=200)
    rows.loc[rows.number == 2, "valid"] = False
    paired = changes(rows, "valid")
    assert estimate_change(paired, RANDOM, None, 500, True).high < -0.1 < 0 < random_change(paired, 500, True).high


def test_a_probe_at_chance_gets_no_verdict():
    rng = np.random.default_rng(0)
    rows = planted_rows(rng, extra=0.6)
    rows = rows.assign(probe=rng.normal(0.49, 0.05, len(rows)))
    facts = fact_table([Fact(REPLAY, True, ""), reads_visited(rows, 500)])
    claims = gate(judge(ablation_evidence(rows, 500)), facts)
    assert list(claims.verdict == "not measurable") == [False, True, False]


@pytest.mark.parametrize("route", ["packed", "masked", "plain"])
def test_attribution_matches_a_gradient_through_plain_transformers(run, network, route):
    ids, at = trials(run, "long", 1)[0].walk.prompt.tokens.ids[:40], [20, 21, 33]
    gates = torch.full((2, 4), 0.5, requires_grad=True)

    def hook(block, outputs):
        outputs = outputs.clone().unflatten(-1, (4, -1))
        outputs[:, at] = outputs[:, at] * gates[block, :, None]
        return outputs.flatten(-2)

    handles = [
        layer.self_attn.o_proj.register_forward_pre_hook(lambda _, args, block=block: hook(block, args[0]))
        for block, layer in enumerate(network.model.layers)
    ]
    scores = network(torch.tensor([ids])).logits[0].log_softmax(-1)
    for handle in handles:
        handle.remove()
    (expected,) = torch.autograd.grad(sum(scores[position, ids[position + 1]] for position in at), gates)
    assert np.allclose(head_attributions(Engine(network, route), ids, at, [0.5]), expected, atol=1e-3)
    assert all(weight.grad is None for weight in network.parameters())


@pytest.mark.slow
def test_the_ranking_by_effect_agrees_with_zeroing_every_head_of_the_control_model():
    run = open_run("control", profile="smoke")
    every = tuple(np.ndindex(6, 8))
    harm = (
        harm_rows(run, [(trial, every) for trial in trials(run, "long", 3)], "").groupby(["layer", "head"]).harm.mean()
    )
    first = effect_ranking(run).iloc[0]
    assert (first["layer"], first["head"]) == harm.idxmax() and harm.max() > 10 * harm.nlargest(2).iloc[1]
