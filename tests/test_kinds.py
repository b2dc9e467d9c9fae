"""Theories about kinds, in the grammar and the layouts of PrOntoQA."""

import json
from pathlib import Path
from random import Random

import pytest

from searcheval.tasks.proofs.dag import NoProof
from searcheval.tasks.proofs.proof_files import THEORIES, kinds_of, read_proofs
from searcheval.tasks.proofs.proof_records import theory_proof
from searcheval.tasks.proofs.sentences import Unreadable

MISREAD = Path(__file__).parent / "data" / "misread"
KINDS = {"a wumpus": "wumpuses", "an impus": "impuses", "a glim": "glims", "a butterfly": "butterflies"}
KINDS |= {"a prime number": "prime numbers", "a number": "numbers", "an animal": "animals", "a horse": "horses"}
KINDS |= {"a Mersenne prime": "Mersenne primes", "a painted lady": "painted ladies", "a fox": "foxes"}


@pytest.mark.parametrize(("name", "answer", "depth"), [("kinds", False, 3), ("animals", True, 2)])
def test_theories_that_are_easy_to_misread(name, answer, depth):
    (proof,), skips = read_proofs(MISREAD / f"theory-{name}.jsonl")
    assert (proof.answer, proof.depth, skips.counts) == (answer, depth, {})


def rule(kind, then, rng, denied=""):
    if rng.random() < 0.5:
        return f"{KINDS[kind].capitalize()} are {denied}{KINDS.get(then, then)}."
    return f"{rng.choice(['Every', 'Each'])} {kind.partition(' ')[2]} is {denied}{then}."


def test_a_chain_of_kinds_gives_its_depth_in_the_generators_layout(tmp_path):
    examples, expected = {}, []
    for seed in range(300):
        rng = Random(seed)
        other, *chain = rng.sample(list(KINDS), rng.randint(2, 6))
        trait, denied = rng.choice(["nervous", "six-legged", "odd", "harmless"]), rng.choice(["", "not "])
        rules = [rule(a, b, rng) for a, b in zip(chain, chain[1:], strict=False)]
        rules += [rule(chain[-1], trait, rng, denied), rule(other, trait, rng, "" if denied else "not ")]
        theory = " ".join([*rng.sample(rules, len(rules)), f"{rng.choice(['Max', '127'])} is {chain[0]}."])
        name = theory.rpartition(". ")[2].split()[0]
        asked = {"question": theory, "query": f"True or false: {name} is {trait}.", "answer": str(not denied)}
        examples[f"example{seed}"] = {"in_context_example0": {"question": "?"}, "test_example": asked}
        expected.append((f"example{seed}", not denied, len(chain)))
    (path := tmp_path / "hops.json").write_text(json.dumps(examples, indent=1))
    proofs, skips = read_proofs(path)
    assert skips.named == [] and [(proof.id, proof.answer, proof.depth) for proof in proofs] == expected
    assert kinds_of(path) == {THEORIES}


def test_a_noun_restricts_a_rule_if_the_theory_names_the_kind():
    rules = "Rex is sleek. Ann is sleek. Ann is an animal. All sleek animals are quick. Animals can swim."
    assert theory_proof(rules, "Ann is quick.").nodes == ("Ann is sleek.", "Ann is an animal.", "Ann is quick.")
    assert theory_proof(rules, "Ann can swim.").answer
    with pytest.raises(NoProof, match="unknown"):
        theory_proof(rules, "Rex is quick.")


@pytest.mark.parametrize(
    ("theory", "query"),
    [
        ("Tweety is a bird. Birds can fly.", "Tweety can fly."),
        ("Rex is a fox. Foxes do not chase Ann.", "Rex does not chase Ann."),
        ("Rex is a mouse. Mice can swim.", "Rex can swim."),
        ("Ann is a woman. Women can swim.", "Ann can swim."),
        ("Rex is a dog. Dogs are animals.", "Rex is an animal."),
    ],
)
def test_a_plural_is_a_rule(theory, query):
    assert theory_proof(theory, query).answer is True


@pytest.mark.parametrize(
    "sentence", ["Some glims are red.", "Most glims are red.", "Glims are red or blue.", "Glims and trocks are red."]
)
def test_what_is_no_plain_rule_is_refused(sentence):
    with pytest.raises(Unreadable, match=sentence):
        theory_proof(f"Pia is a glim. {sentence}", "Pia is red.")
