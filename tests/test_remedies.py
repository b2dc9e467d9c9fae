"""The aids and the remedies chapter, on scripted, random and planted walkers."""

import re
from random import Random

import numpy as np
import pandas as pd
import pytest
import torch
from test_modes import correct, scripted_run

from searcheval.model.modes import correct_context, replay_contexts
from searcheval.model.programs import drive
from searcheval.model.run import open_run
from searcheval.stats.estimates import Estimate
from searcheval.tasks.graphs import make_task
from searcheval.tasks.parsing.parser import parse
from searcheval.tasks.task import Task
from searcheval.traversal.effects import UNTREATED
from searcheval.traversal.interventions.external_aids import (
    AIDS,
    CLOSED_LOOP,
    OTHER_TOKENS,
    STATE_TOKENS,
    Force,
    aided_walks,
    floor_keys,
    forced_late_steps,
    forced_steps,
    guesses,
    walk_ending,
    walk_scores,
)
from searcheval.traversal.remedies import outcomes, remedies_finding, remedies_study
from searcheval.traversal.trials import attempts, make_trial, trials

_, VISITED, BOTH, _ = AIDS


@pytest.mark.slow
def test_a_model_that_is_right_needs_no_remedy():
    run = scripted_run(correct, "dev_graphs=1")
    run.model.engine.scripts |= type(run.model.engine)(run.model, [(t, correct(t)) for t in trials(run, "dev")]).scripts
    tables = run.study("remedies", remedies_study)
    assert set(tables["walks"].ending) == {"best path"} and len(tables["walks"]) == 8 * len(AIDS)
    assert tables["rejections"].estimate[0] == 0 and tables["forced"].valid.all()
    assert set(tables["outcomes"].outcome) == {"no effect shown"}
    assert not re.search(r"\bnan\b", remedies_finding(tables), re.I)


class Copier:
    """Stands in for the engine. It reads no graph, and after Next it copies the first label of the line above."""

    route, tokens = "packed", 0

    def __init__(self, model):
        self.tokenizer = model.tokenizer

    def answer(self, asks, donors=()):
        answers = []
        for _, ask in asks:
            logits, text = torch.zeros(len(self.tokenizer.hf)), self.tokenizer.spell((), ask.ids)
            if found := re.search(r"Frontier: ([^,\n]*).*\nNext:(.*)\Z", text):
                wanted = self.tokenizer.encode(f"{text[: found.start(2)]} {found[1]}\n").ids
                logits[list(wanted[len(ask.ids) :][:1])] = 20
            answers.append(ask.answer(logits))
        return answers


def test_a_supplied_frontier_makes_a_copier_legal(tiny_model):
    run = open_run(tiny_model, profile="smoke")
    tiny_model.engine = Copier(tiny_model)
    for trial in trials(run, "long", 3):
        (walks,) = drive(tiny_model, [aided_walks(tiny_model, trial.walk)])
        path = (trial.task.start,)
        while not walk_ending(trial.task, path):
            path += trial.task.frontier(path)[:1]
        assert walks[BOTH]["path"] == path
        assert walks[UNTREATED]["ending"] == walks[VISITED]["ending"] == "illegal move"


def test_each_aid_does_what_it_says_to_a_random_model(tiny_model):
    run = open_run(tiny_model, profile="smoke")
    of = [make_trial(run, str(seed), make_task("tree", 7, 3, seed=seed)) for seed in range(3)]
    results = list(run.measure(aided_walks, [trial.walk for trial in of]))
    for trial, walks, guided in zip(of, results, attempts(run, "guided", of), strict=True):
        task, loop = trial.task, walks[CLOSED_LOOP]
        assert walks[UNTREATED]["text"].startswith(guided.text) or guided.text.startswith(walks[UNTREATED]["text"])
        assert (
            loop["ending"] != "illegal move"
            and loop["path"][: len(walks[UNTREATED]["path"])] == walks[UNTREATED]["path"]
        )
        for step, rejected in enumerate(loop["rejected"], 1):
            frontier = task.frontier(loop["path"][:step])
            assert loop["path"][step] in frontier and len(set(rejected) - set(frontier)) == len(rejected)
        for name in (VISITED, BOTH):
            for number, step in enumerate(parse(walks[name]["text"], task).steps, 1):
                so_far = tuple(walks[name]["path"][:number])
                assert (*step.visited, step.current) == so_far
                assert name == VISITED or step.frontier == task.frontier(so_far)
    assert any(any(walks[CLOSED_LOOP]["rejected"]) for walks in results)


def test_a_walk_that_outgrows_the_context_is_not_scored_as_wrong(tiny_model):
    run = open_run(tiny_model, profile="smoke")
    (trial,) = trials(run, "long", 1)
    tiny_model.config.max_position_embeddings = len(trial.walk.prompt.tokens.ids) + 50
    vars(tiny_model).pop("context", None)
    (walks,) = drive(tiny_model, [aided_walks(tiny_model, trial.walk)])
    assert {walk["ending"] for walk in walks.values()} == {"out of tokens"}
    assert np.isnan(walk_scores(trial.task, AIDS[UNTREATED], (trial.task.start,), "out of tokens")["progress"])


@pytest.mark.parametrize("aid", AIDS.values(), ids=AIDS)
def test_the_exact_chances_are_what_a_guesser_scores(aid):
    # Two best paths of different lengths, a poorer one and a dead end.
    edges = (("S", "G", 2), ("S", "A", 1), ("A", "G", 1), ("S", "B", 1), ("B", "G", 3), ("A", "X", 1))
    task, rng, rows = Task(tuple("SABXG"), edges, "S", "G"), Random(0), []
    for _ in range(3000):
        path, ending = ("S",), ""
        while not ending:
            label = rng.choice(guesses(task, path, aid))
            legal = task.graph.has_edge(path[-1], label) and label not in path
            path += (label,) * legal
            ending = walk_ending(task, path) if legal else "illegal move"
        rows.append(walk_scores(task, aid, path, ending))
    means = pd.DataFrame(rows).mean(numeric_only=True)
    assert np.allclose(means[["optimal", "progress"]], means[["chance_optimal", "chance_progress"]], atol=0.03)


def test_the_floor_is_on_the_steps_own_state_and_its_control_on_as_many_other_tokens(tiny_model):
    (trial,) = trials(open_run(tiny_model, profile="smoke"), "long", 1)
    keys, context = floor_keys(tiny_model, trial.walk, 3, "0"), correct_context(tiny_model, trial.walk)[0]
    first, second, third = trial.walk.path[:3]
    assert (
        "".join(context.text[slice(*context.offsets[at])] for at in keys[STATE_TOKENS]) == f" {third} {first} {second}"
    )
    assert context.offsets[keys[STATE_TOKENS][0]][0] > context.text.rindex("Step 3")
    end = len(replay_contexts(tiny_model, trial.walk)[2].ids)
    assert len(set(keys[OTHER_TOKENS]) - set(keys[STATE_TOKENS])) == len(keys[STATE_TOKENS])
    assert min(keys[OTHER_TOKENS]) > 0 and max(keys[OTHER_TOKENS]) < end


def test_a_floor_of_zero_changes_nothing_and_a_real_one_does(tiny_model):
    (trial,) = trials(open_run(tiny_model, profile="smoke"), "long", 1)
    job = Force(trial.walk, forced_late_steps(trial.walk, 4), (0, 0.6), (STATE_TOKENS,), "0")
    (found,) = drive(tiny_model, [forced_steps(tiny_model, job)])
    plain, zero, real = (np.array(case["frontier_scores"]) for case in found["cases"])
    assert job.steps == (5,) and np.allclose(plain, zero, atol=1e-3) and not np.allclose(plain, real, atol=1e-2)


def test_each_outcome_is_given_on_evidence_that_deserves_it():
    def test(value, p, n=20):
        return Estimate(value, null=0.0, n=n, p_above=p if value > 0 else 1, p_below=1 if value > 0 else p)

    cases = {
        "helps, and beats its null": (test(0.3, 1e-4), test(0.2, 1e-4)),
        "helps, but does not beat its null": (test(0.3, 1e-4), test(-0.2, 1e-4)),
        "negligible": (test(-0.001, 1e-4), test(0.2, 1e-4)),
        "harms": (test(-0.3, 1e-4), test(0.2, 1e-4)),
        "no effect shown": (test(0.3, 0.2), test(0.2, 1e-4)),
        "not measurable": (test(0.3, 1e-4, n=7), Estimate()),
    }
    assert outcomes(cases).eval("remedy == outcome").all()
