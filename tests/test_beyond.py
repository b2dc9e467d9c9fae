"""The two tests on proofs pass where reasoning is known to be, and fail where there is only the surface."""

from dataclasses import replace

import numpy as np
import pytest

from searcheval.api import diagnose, load_model
from searcheval.dags.measures.answering import answer_table
from searcheval.dags.measures.beyond_surface import gain_rows, readers, surface_depths
from searcheval.dags.measures.fitting import fit_states
from searcheval.dags.measures.planted import planted_splits, planted_states, whole_proof
from searcheval.model.run import open_run
from searcheval.stats.estimates import estimate_mean
from searcheval.tasks.proofs.proof_sets import proof_splits
from searcheval.tasks.proofs.sentences import read_sentence, read_statement, sentences_of
from searcheval.tasks.proofs.surface import surface_features, twins_of


def rounds_to(theory, statement):
    """Forward chaining the slow way."""
    read = [read_sentence(sentence) for sentence in sentences_of(theory)]
    known, rules = {one for one in read if hasattr(one, "verb")}, [one for one in read if not hasattr(one, "verb")]
    names = {name for fact in known for name in fact.entities} | {n for r in rules for n in r.conclusion.entities}
    for rounds in range(12):
        if read_statement(statement) in known:
            return rounds
        ground = [rule.about(name) for rule in rules for name in names]
        known = known | {rule.conclusion for rule in ground if set(rule.conditions) <= known}
    return None


def test_twins_differ_in_one_fact_and_in_depth_and_in_no_surface_feature():
    pairs = [pair for proof in proof_splits((), (0, 0, 40), 0).test if (pair := twins_of(proof))]
    assert len(pairs) >= 20
    for pair in pairs:
        assert sum(a != b for a, b in zip(sentences_of(pair.short), sentences_of(pair.long), strict=True)) == 1
        assert (rounds_to(pair.short, pair.statement), rounds_to(pair.long, pair.statement)) == pair.steps
        assert 1 < pair.steps[0] < pair.steps[1]
        assert surface_features(pair.short, pair.statement) == surface_features(pair.long, pair.statement)


def test_a_theory_in_other_words_has_no_twins():
    (proof,) = proof_splits((), (0, 0, 1), 0).test
    assert twins_of(replace(proof, theory="Either it rains or it does not.")) is None


def only_surface(proof, rng):
    return np.array([surface_features(proof.theory, text) for text in proof.nodes])


@pytest.mark.parametrize(("code", "gains"), [(whole_proof, True), (only_surface, False)])
def test_only_states_that_hold_more_than_the_surface_gain(code, gains):
    splits = planted_splits()
    states, surface = planted_states(splits, code, [1, 0.02]), surface_depths(splits)
    for reader in readers(states, fit_states(states, splits, 40), surface).values():
        assert (estimate_mean(gain_rows(reader, states, splits, surface), "gain", 0.0, 2000).p_above < 0.01) == gains


@pytest.mark.parametrize("counts", [(32, 8, 100), (72, 24, 100)])
def test_on_few_proofs_states_that_only_mark_a_copied_statement_gain_nothing(counts):
    splits = planted_splits(counts)
    states = planted_states(splits, lambda proof, rng: only_surface(proof, rng)[:, :4] * [1, 0, 0, 0], [1, 0.02])
    surface = surface_depths(splits)
    for reader in readers(states, fit_states(states, splits, 40), surface).values():
        assert estimate_mean(gain_rows(reader, states, splits, surface), "gain", 0.0, 2000).p_above > 0.05


@pytest.mark.slow
def test_the_prover_passes_and_its_untrained_twin_does_not():
    sizes = {
        "profile": "quick",
        "settings": {"train_proofs": 300, "dev_proofs": 60, "test_proofs": 120, "probe_epochs": 30},
    }
    assert diagnose("control-prover", "dags/beyond", **sizes).tables("dags/beyond")["tests"].passes.all()
    blank = load_model("control-prover").untrained()
    assert not diagnose(blank, "dags/beyond", **sizes).tables("dags/beyond")["tests"].passes.any()


@pytest.mark.parametrize(("thinking", "scored"), [(False, True), (True, False)])
def test_an_answer_with_no_tag_is_completed_unless_its_thought_was_cut(tiny_folder, thinking, scored):
    run = open_run(tiny_folder, profile="smoke", settings={"thinking": thinking, "thinking_tokens": 2})
    answers = answer_table(run, proof_splits((), (0, 0, 3), 0).test)
    assert set(answers.sampled) == {"incomplete"} and set(answers.completed != "incomplete") == {scored}
