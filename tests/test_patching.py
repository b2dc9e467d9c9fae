"""Attention patches and counterfactual pairs, against plain transformers and planted outcomes."""

import re
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import torch
from tiny import make_network
from transformers.models.llama import modeling_llama

from searcheval.model.models import wrap_model
from searcheval.model.modes import replay_contexts
from searcheval.model.programs import drive
from searcheval.model.run import open_run
from searcheval.stats.verdicts import judge
from searcheval.tasks.prompts import write_scratchpad
from searcheval.tasks.task import Task
from searcheval.traversal import patching
from searcheval.traversal.interventions.attention_patching import (
    FORMS,
    OWN,
    SELF,
    Patching,
    align_roles,
    anchors,
    correct_queries,
    key_roles,
    other_graph,
    patched_trial,
    shuffle_keys,
    stretch,
)
from searcheval.traversal.interventions.state_patching import counterfactual, patched_pair
from searcheval.traversal.planted.patching import planted_steps
from searcheval.traversal.trials import make_trial, trials


@pytest.fixture(scope="module")
def model(tokenizer):
    return wrap_model(make_network("llama", tokenizer), tokenizer)


@pytest.fixture
def run(model):
    return open_run(model, profile="smoke", settings="shots=0")


@pytest.mark.parametrize("empty", [False, True])
def test_a_patch_matches_one_written_by_hand_and_a_self_patch_changes_nothing(tokenizer, monkeypatch, empty):
    network = make_network("llama", tokenizer)
    network.lm_head.bias = torch.nn.Parameter(torch.zeros(len(tokenizer)))
    network.lm_head.bias.data[tokenizer.encode(" None", add_special_tokens=False)[0]] = 20 if empty else -20
    run = open_run(wrap_model(network, tokenizer), profile="smoke", settings="shots=0")
    (trial,) = trials(run, "long", 1)
    model, walk = run.model, trial.walk
    job = Patching(walk, other_graph(run, trial), tuple((form, range(1)) for form in FORMS), seed=0)
    cases = {case["condition"]: case for case in drive(model, [patched_trial(model, job)])[0]["cases"]}
    for form in FORMS:
        assert np.allclose(cases[form]["next_scores"], cases["untreated"]["next_scores"], atol=1e-4) == (form == SELF)

    # Every label opens with the same noun, so the deciding token is the last that all of them share.
    def split(text):
        named = [model.tokenizer.encode(f"{text} {node}\n").ids for node in trial.task.nodes]
        return named, next(i for i, tokens in enumerate(zip(*named, strict=False)) if len(set(tokens)) > 1) - 1

    prompt, scratchpad, patched = walk.prompt.tokens, write_scratchpad(trial.task, walk.path).text, cases[OWN]
    opening = replay_contexts(model, walk)[4].text
    asking = f"{opening} {', '.join(patched['frontier']) or 'None'}\nNext:"
    assert bool(patched["frontier"]) != empty
    donors = {}
    for field, text in [("Frontier:", opening), ("Next:", asking)][empty:]:
        end = list(re.finditer(field, scratchpad))[patched["donor"] - 1].end()
        named, query = split(prompt.text + scratchpad[:end])
        with torch.no_grad():
            pattern = network(torch.tensor([named[0]]), output_attentions=True).attentions[0]
        donors[split(text)[1]] = pattern[0, :, query, : len(prompt.ids)]

    eager = modeling_llama.eager_attention_forward

    def attend(module, query, key, value, *args, **kwargs):
        _, weights = eager(module, query, key, value, *args, **kwargs)
        for position, donor in donors.items() if module.layer_idx == 0 else ():
            row = weights[0, :, position, : len(prompt.ids)]
            row.copy_(donor / donor.sum(-1, keepdim=True) * row.sum(-1, keepdim=True))
        return (weights @ value.repeat_interleave(2, 1)).transpose(1, 2).contiguous(), weights

    monkeypatch.setattr(modeling_llama, "eager_attention_forward", attend)
    start = len(model.tokenizer.encode(asking).ids)
    for ids, found in zip(split(asking)[0], patched["next_scores"], strict=True):
        with torch.no_grad():
            scores = network(torch.tensor([ids])).logits[0].log_softmax(-1)
        assert sum(scores[at - 1, ids[at]] for at in range(start, len(ids))) == pytest.approx(found, abs=1e-3)


def test_donors_keep_their_mass_and_land_on_the_right_labels(run):
    rng = np.random.default_rng(0)
    for trial in trials(run, "long", 6):
        walk, other, spell = trial.walk, other_graph(run, trial), run.model.tokenizer.spell
        assert nx.is_isomorphic(trial.task.graph, other.task.graph) and nx.is_path(other.task.graph, other.path)
        assert not nx.utils.graphs_equal(trial.task.graph, other.task.graph)
        assert spell((), correct_queries(run.model, other, 2)[1]).count("Next:") == 2

        early, late = key_roles(walk, 2), key_roles(walk, 5)
        ids = np.array(walk.prompt.tokens.ids)
        named = spell((), ids[np.isin(late, (1, 2))].tolist())
        assert named.replace(" ", "") == walk.path[4].replace(" ", "") * trial.task.graph.degree[walk.path[4]]
        assert (late == 4).sum() == sum(trial.task.graph.degree[n] for n in trial.task.frontier(walk.path[:5]))
        rows = rng.dirichlet(np.ones(len(ids)), size=3)
        aligned, idle = align_roles(rows, early, late), (early == 0) & (late == 0)
        assert np.allclose(aligned[:, late == 4].sum(1), rows[:, early == 4].sum(1))
        assert (aligned[:, idle] == rows[:, idle]).all()

        shuffled = shuffle_keys(rows, [1])
        assert (shuffled[:, 0] == rows[:, 0]).all() and (np.sort(shuffled) == np.sort(rows)).all()
        assert (shuffled != rows).mean() > 0.9

        source, target = anchors(other.prompt), anchors(walk.prompt)
        foreign = rng.dirichlet(np.ones(source[-1]))
        stretched = stretch(foreign, source, target)
        assert len(stretched) == len(ids) and np.isclose(stretched.sum(), 1)
        assert np.isclose(stretched[target[5] : target[6]].sum(), foreign[source[5] : source[6]].sum())


def test_the_twins_states_carry_the_whole_swap_at_the_first_and_last_layers(run, tokenizer):
    model, network = run.model, make_network("llama", tokenizer)
    pairs = [pair for trial in trials(run, "long", 3) if (pair := counterfactual(run, trial))]
    assert len(pairs) >= 2
    for pair in pairs:
        differing = {at for at, (a, b) in enumerate(zip(pair.original, pair.twin, strict=True)) if a != b}
        assert differing and differing <= set(pair.places[0])
        assert sorted(sum(pair.places, ())) == list(range(pair.places[0][0], len(pair.original)))
        (found,) = drive(model, [patched_pair(model, replace(pair, layers=(0, 2)))])
        with torch.no_grad():
            logits = network(torch.tensor([pair.original, pair.twin])).logits[:, -1, list(pair.answers)]
        whole = logits.diff(dim=1).diff(dim=0).item()
        assert abs(whole) > 1e-3 and found["whole"] == pytest.approx(whole, abs=1e-4)
        assert np.allclose(found["shifts"], [[whole, 0, 0, 0], [0, 0, 0, whole]], atol=1e-4)


@pytest.mark.slow
def test_picking_failed_steps_is_fooled_by_noise_and_our_form_is_not():
    def supported(effect, form):
        rng = np.random.default_rng([0, effect])
        studies = (patching.patching_evidence(planted_steps(rng, effect, 40, 3), 500)[form] for _ in range(15))
        return sum(judge(found).set_index("id").verdict["patching.own"] == "supported" for found in studies)

    assert supported(False, form=1) == 15 and supported(False, form=0) <= 1 and supported(True, form=0) >= 12


def test_a_patch_that_only_does_less_harm_than_noise_is_no_gain():
    steps = planted_steps(np.random.default_rng(0), False, 40)
    steps["valid"] = (steps.condition == "untreated") | ((steps.condition == OWN) & (steps.step < 7))
    ours, _ = patching.patching_evidence(steps, 500)
    assert judge(ours).set_index("id").verdict["patching.own"] == "contradicted"
    flips = patching.mended_and_spoiled(steps)
    assert set(flips.kind) == {"spoiled"} and flips.set_index("condition").estimate[OWN] == 0.5


@pytest.mark.parametrize("moves", [1, 5])
@pytest.mark.slow
def test_a_users_graph_with_odd_labels_runs_and_short_paths_are_not_measurable(run, monkeypatch, moves):
    nodes = ("New York, NY", "<b>x</b>", "Zoë", "1", "10", "None such", "far")
    edges = tuple((u, v, 2.5) for u, v in nx.utils.pairwise(nodes))
    trial = make_trial(run, "own", Task(nodes, edges, nodes[0], nodes[moves], directed=True))
    monkeypatch.setattr(patching, "treated_trials", lambda *_: [trial])
    tables = run.study("patching", patching.patching_study)
    assert set(tables["claims"].verdict) == {"not measurable"}
    assert tables["claims"].reason.str.contains("no path has a step 5").all() == (moves == 1)
    assert len(tables["steps"]) == (moves == 5) * (1 + len(FORMS))
    assert not re.search(r"\bnan\b", patching.patching_finding(tables))
    assert len(tables["trace"]) == 2 * (moves == 5)
