"""The hybrid chapter end to end, on scripted models and made-up choosers whose scores are known."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny import make_network

from searcheval.model.models import wrap_model
from searcheval.model.run import open_run
from searcheval.tasks.candidates import make_offer
from searcheval.tasks.choices import CHOICE_CUE
from searcheval.tasks.suites import make_suite
from searcheval.traversal.hybrid import hybrid_finding, hybrid_study
from searcheval.traversal.measures.model_choice import hybrid_trials, model_choices
from searcheval.traversal.measures.path_choice import (
    ALL_KINDS,
    LEGAL_ONLY,
    NO_TOTALS,
    best_stated,
    choice_table,
    judge_choices,
    make_ballots,
    pick_graphs,
    rejection,
)


class Answers:
    """Stands in for the engine. It writes the text that it holds for a prompt, and after any other prompt nothing."""

    route, tokens = "packed", 0

    def __init__(self, model, texts):
        self.size, self.opening = len(model.tokenizer.hf), model.tokenizer.hf.convert_tokens_to_ids("<|assistant|>")
        scripts = (model.tokenizer.extend(model.tokenizer.prompt(p).tokens, text).ids for p, text in texts.items())
        self.scripts = {ids[: ids.index(self.opening)]: ids for ids in scripts}

    def worth_a_guess(self):
        return 0.1

    def answer(self, asks, donors=()):
        answers = []
        for _, ask in asks:
            script, logits = self.scripts.get(ask.ids[: ask.ids.index(self.opening)], ()), torch.zeros(self.size)
            logits[script[len(ask.ids)] if len(ask.ids) < len(script) else 2] = 20
            answers.append(ask.answer(logits))
        return answers


def scripted_study(tokenizer, say):
    model = wrap_model(make_network("llama", tokenizer), tokenizer)
    run = open_run(model, profile="smoke", settings="choice_tokens=24; hybrid_graphs=10")
    of, offers = hybrid_trials(run)
    ballots = [b for t in of for b in make_ballots(t.graph, t.task, offers[t.graph], 2, t.phrasing)]
    ballots += [replace(ballot, edges=False) for ballot in ballots]
    model.engine = Answers(model, {ballot.prompt: say(ballot) for ballot in ballots})
    return run.study("hybrid", hybrid_study)


def right(ballot):
    return [c.kind for c in ballot.shown].index("optimal") if ballot.edges else best_stated(ballot)


def verdicts(claims):
    return dict(zip(claims.id.str.partition(".")[2], claims.verdict, strict=True))


@pytest.mark.slow
def test_a_model_that_is_right_scores_full_marks_in_both_readings(tokenizer):
    tables = scripted_study(tokenizer, lambda ballot: f"{CHOICE_CUE} {right(ballot) + 1}.")
    own = tables["choices"].query("edges and reading != 'best stated total'")
    assert set(own.kind) == {"optimal"} and own.groupby(["condition", "reading"]).ngroups == 8
    found = verdicts(tables["claims"])
    assert found.pop("value_errors") == "not measurable" and set(found.values()) == {"supported"}
    stated = (
        tables["accuracy"].query("reading == 'best stated total' and topology == 'all'").set_index("condition").estimate
    )
    assert stated[LEGAL_ONLY] == 1 and stated[ALL_KINDS] == 0 and NO_TOTALS not in stated
    assert tables["accuracy"].query("condition == 'alone'").estimate.eq(0).all()


@pytest.mark.slow
def test_a_model_that_always_says_path_1_shows_as_position_bias(tokenizer):
    tables = scripted_study(tokenizer, lambda ballot: f"{CHOICE_CUE} 1.")
    assert "supported" not in verdicts(tables["claims"]).values()
    assert tables["positions"].eval("estimate == (position == 1)").all()
    assert tables["claims"].set_index("id").estimate["hybrid.distractor"] == 0.5


@pytest.mark.slow
def test_a_model_that_names_no_path_still_gets_verdicts_and_none_supported(tokenizer):
    tables = scripted_study(tokenizer, lambda ballot: "I cannot say.")
    assert tables["choices"].query("reading == 'text'")[["optimal", "legal", "value_error"]].isna().all(axis=None)
    assert len(tables["claims"]) == 4 and "supported" not in verdicts(tables["claims"]).values()
    assert not re.search(r"\bnan\b", hybrid_finding(tables) + " ".join(tables["claims"].reason), re.I)


def test_likelihoods_are_those_of_plain_transformers(tokenizer):
    network = make_network("llama", tokenizer)
    run = open_run(wrap_model(network, tokenizer), profile="smoke")
    ballots = all_ballots(2, 1)[:2]
    for ballot, found in zip(ballots, model_choices(run, ballots), strict=True):
        cued = run.model.tokenizer.prompt(ballot.prompt).tokens.text + CHOICE_CUE
        start, expected = len(tokenizer(cued, add_special_tokens=False).input_ids), []
        for number in range(1, len(ballot.shown) + 1):
            ids = tokenizer(f"{cued} {number}", add_special_tokens=False, return_tensors="pt").input_ids
            with torch.no_grad():
                scores = network(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])
            expected.append(scores[start - 1 :].sum().item())
        assert np.allclose(found["scores"], expected, atol=1e-3)


def all_ballots(rotations, graphs=24, seed=0):
    suite = make_suite("base", graphs, ["tree", "clustered"], objectives=["reward"], small=True)
    return [b for name, t in suite.items() for b in make_ballots(name, t, make_offer(t, f"{seed} {name}"), rotations)]


def chooser(choose, words="Path {}."):
    def answer(ballot):
        index = choose(ballot)
        return {"text": words.format(index + 1), "truncated": False, "scores": np.eye(len(ballot.shown))[index]}

    return lambda ballots: map(answer, ballots)


def test_over_all_rotations_a_fixed_place_scores_exactly_chance():
    choices = choice_table(all_ballots(6, 8), chooser(lambda ballot: 1)).query("reading == 'text'")
    for score in ("optimal", "legal", "value_error"):
        means = choices.groupby(["graph", "condition"])[[score, f"chance_{score}"]].mean().dropna()
        assert len(means) and np.allclose(means[score], means[f"chance_{score}"])
    six = rejection(choices.query("options == 6"), 100)
    assert six.n and np.allclose([six.value, six.null], 5 / 6)


def by_total(rank):
    return lambda ballot: sorted(range(len(ballot.shown)), key=lambda i: -ballot.shown[i].value)[rank]


@pytest.mark.parametrize(
    "choose", [lambda ballot: len(ballot.shown) - 1, by_total(0), by_total(1), by_total(-1)], ids=range(4)
)
def test_no_chooser_that_ignores_the_edges_is_supported(choose):
    assert "supported" not in set(judge_choices(all_ballots(3), chooser(choose), 500)[1].verdict)


def test_right_likelihoods_behind_unreadable_text_support_nothing():
    claims = judge_choices(all_ballots(2), chooser(right, "Hmm."), 500)[1].set_index("id")
    assert claims.estimate["hybrid.selection"] == 1 and "supported" not in set(claims.verdict)
    assert "0% of the written answers" in claims.reason["hybrid.selection"]


@pytest.mark.parametrize("seed", range(3))
def test_a_dozen_graphs_hold_ten_that_can_test_every_claim(seed):
    offers = {name: make_offer(t) for name, t in make_suite("base", 48, ["line", "tree", "clustered"], seed).items()}
    picked = pick_graphs(offers, 12)
    full = [n for n in picked if offers[n].has_poor_path and "distractor" in {c.kind for c in offers[n].candidates}]
    assert len(picked) == 12 and len(full) >= 10 and "base-line-0" in picked
    assert pick_graphs(offers, 40) == list(offers)[:40]
