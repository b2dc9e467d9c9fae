"""Proof DAGs, the grammar, the chainer and gold proofs, against independent solvers and the public sets."""

import json
import re
from itertools import combinations, product
from pathlib import Path
from random import Random

import networkx as nx
import numpy as np
import pytest

from searcheval.errors import InputError
from searcheval.tasks.proofs.chainer import VARIABLE, Rule, Statement, derive, levels, proof_graph
from searcheval.tasks.proofs.dag import NoProof, Proof
from searcheval.tasks.proofs.gold import read_form, read_trees
from searcheval.tasks.proofs.proof_files import read_proofs
from searcheval.tasks.proofs.proof_records import theory_proof
from searcheval.tasks.proofs.proof_sets import proof_splits
from searcheval.tasks.proofs.sentences import Unreadable, read_sentence, write_rule, write_statement

SHARED = Path(__file__).parents[2] / "shared"
DATA = SHARED / "data" / "proofwriter"
public = pytest.mark.skipif(not DATA.is_dir(), reason="the public ProofWriter files are not beside this checkout")


def graph_proof(nodes, edges):
    return Proof("1", "g", "", "", True, nodes, edges)


def test_depth_and_distance_match_networkx():
    rng = Random(0)
    for _ in range(60):
        order = rng.sample(range(n := rng.randint(1, 7)), n)
        edges = [(order[i], order[rng.randrange(i + 1, n)]) for i in range(n - 1) for _ in range(rng.randint(1, 2))]
        proof, graph = graph_proof(tuple(map(str, range(n))), edges), nx.DiGraph(edges)
        graph.add_nodes_from(order)
        longest = np.full((n, n), np.nan)
        for u, v in product(range(n), repeat=2):
            longest[u, v] = max((len(path) - 1 for path in nx.all_simple_paths(graph, u, v)), default=np.nan)
        assert proof.sink == order[-1] and proof.depth == nx.dag_longest_path_length(graph)
        np.testing.assert_array_equal(proof.depths(), proof.depth - longest[:, order[-1]])
        np.testing.assert_array_equal(proof.distances(), np.fmax(longest, longest.T))
        np.testing.assert_array_equal(proof.adjacency(), nx.to_numpy_array(graph.to_undirected(), range(n)))


@pytest.mark.parametrize(
    ("nodes", "edges", "cause"),
    [
        ("abc", [(0, 1), (1, 0), (1, 2)], "cycle"),
        ("ab", [(0, 0), (0, 1)], "cycle"),
        ("abc", [(0, 1), (0, 2)], "one sink"),
        ("ab", [(0, -1)], "does not exist"),
        ("aa", [(0, 1)], "same text"),
        ("a ", [(0, 1)], "no text"),
        ("", [], "between 1 and"),
    ],
)
def test_only_a_dag_with_one_sink_is_a_proof(nodes, edges, cause):
    with pytest.raises(NoProof, match=cause):
        graph_proof(tuple(nodes), edges)


NAMES = ("Ann", "the old fox")


def random_theory(rng):
    def statement(subjects, denied):
        verb, target = rng.choice([("is", "red"), ("is", "big"), ("is", "a cat"), ("watches", "Ann")])
        return Statement(rng.choice(subjects), verb, target, rng.random() > denied)

    facts, rules = [statement(NAMES, 0.15) for _ in range(2)], []
    for _ in range(rng.randint(2, 6)):
        general = rng.random() < 0.7
        subjects = (VARIABLE, VARIABLE, *NAMES) if general else NAMES
        conditions = [statement(subjects[:1] if general else NAMES, 0.25)]
        conditions += [statement(subjects, 0.25) for _ in range(rng.randint(0, 1))]
        rules.append(Rule(tuple(conditions), statement(subjects, 0.15)))
    return facts, rules


def instances(rules):
    def put(part, name):
        return part._replace(subject=name) if part.subject == VARIABLE else part

    return {(frozenset(put(c, name) for c in r.conditions), put(r.conclusion, name)) for r in rules for name in NAMES}


def provable(goal, leaves, steps, depth):
    "Backward search, which shares nothing with the chainer."
    uses = (conditions for conditions, conclusion in steps if conclusion == goal and depth)
    return goal in leaves or any(all(provable(c, leaves, steps, depth - 1) for c in used) for used in uses)


EVERYONE = [Statement(name, "is", "red") for name in NAMES]


def test_open_world_depths_match_a_backward_search():
    rng, deepest = Random(1), 0
    for _ in range(300):
        facts, rules = random_theory(rng)
        found, steps = derive(facts, rules, "open", EVERYONE).premises, instances(rules)
        for goal in {conclusion for _, conclusion in steps}:
            depth = next((d for d in range(7) if provable(goal, facts, steps, d)), None)
            assert levels(found).get(goal) == depth
            if depth:
                nodes, edges = proof_graph(found, goal)
                assert nx.dag_longest_path_length(nx.DiGraph(edges)) == depth
                assert all(node in facts or (frozenset(found[node]), node) in steps for node in nodes)
                deepest = max(deepest, depth)
    assert deepest >= 3


def stable_models(facts, steps):
    "Every set of failures that is borne out by what it lets one derive."
    denials = sorted({c for conditions, _ in steps for c in conditions if not c.positive})
    for assumed in (set(some) for size in range(len(denials) + 1) for some in combinations(denials, size)):
        known = set(facts) | assumed
        for _ in steps:
            known |= {conclusion for conditions, conclusion in steps if conditions <= known}
        if assumed == {denial for denial in denials if denial.negated() not in known}:
            yield known


def test_closed_world_matches_the_stable_models():
    rng, decided, undecided = Random(2), 0, 0
    for _ in range(300):
        facts, rules = random_theory(rng)
        closure, models = derive(facts, rules, "closed", EVERYONE), list(stable_models(facts, instances(rules)))
        assert all(set(closure.premises) <= model <= set(closure.premises) | closure.undecided for model in models)
        if not closure.undecided:
            assert len(models) == 1
        decided, undecided = decided + (not closure.undecided), undecided + bool(closure.undecided)
    assert decided > 100 and undecided > 10


def test_a_rule_that_defeats_itself_decides_nothing():
    with pytest.raises(NoProof, match="unknown"):
        theory_proof("Ann is big. If someone is not red then they are red.", "Ann is red.", "closed")


def test_a_contradiction_has_no_answer():
    with pytest.raises(NoProof, match="both"):
        theory_proof("Ann is big. Ann is red. Big people are not red.", "Ann is red.")


def test_a_denial_that_rests_on_its_own_failure_has_no_cycle():
    theory = "Ann is big. If someone is not red then they are calm. Calm people are not red."
    proof = theory_proof(theory, "Ann is red.", "closed")
    assert proof.nodes == ("It cannot be proved that Ann is red.", "Ann is calm.", "Ann is not red.")
    assert proof.answer is False and theory_proof(theory, "Ann is calm.", "closed").nodes[0] == "Ann is not red."


def test_a_long_chain_needs_no_recursion_and_a_huge_theory_is_refused():
    rules = " ".join(f"If Ann is a{i} then Ann is a{i + 1}." for i in range(1500))
    assert theory_proof(f"Ann is a0. {rules}", "Ann is a400.").depth == 400
    with pytest.raises(NoProof, match="500 nodes"):
        theory_proof(f"Ann is a0. {rules}", "Ann is a1500.")
    with pytest.raises(InputError, match="limit"):
        theory_proof(" ".join(f"N{i} is big." for i in range(200)) + rules, "Ann is big.")


def test_what_is_written_reads_back():
    rng = Random(3)
    for _ in range(200):
        facts, rules = random_theory(rng)
        assert [read_sentence(write_statement(fact)) for fact in facts] == facts
        for rule in rules:
            short = rng.random() < 0.5 and all(c.object != "a cat" for c in rule.conditions)
            assert read_sentence(write_rule(rule, rng.random() < 0.5, short)) == rule


@pytest.mark.parametrize(
    "sentence",
    [
        "Ann is red or big.",
        "Ann is red and big.",
        "Ann is never red.",
        "Nobody is red.",
        "Some things are red.",
        "No people are red.",
        "Someone is red.",
        "If Ann is red then it is big.",
        "If someone is red then something is big.",
        "If someone sees something then they are big.",
        "If someone is red or big then they are calm.",
        "Ann is red unless she is big.",
        "If " + "Ann is red and " * 5000 + "Ann is big then Ann is calm.",
    ],
    ids=lambda sentence: sentence[:40],
)
def test_a_sentence_outside_the_grammar_is_named(sentence):
    with pytest.raises(Unreadable, match=re.escape(sentence[:30])):
        theory_proof(f"Ann is tall. {sentence}", "Ann is tall.")


@pytest.mark.parametrize(
    ("kind", "sentence"),
    [
        ("Tweety is not a small bird.", "The birds cannot fly."),
        ("Rex is a puppy.", "If Puppies can swim then Ann is big."),
        ("Rex is a wolf.", "Ann chases Wolves."),
        ("Nemo is a fish.", "Fish can swim."),
    ],
)
def test_a_kind_is_not_read_as_an_individual(kind, sentence):
    with pytest.raises(Unreadable, match=f"{sentence}.*about a kind"):
        theory_proof(f"Ann is tall. {sentence} {kind}", "Ann is tall.")


def test_names_that_only_look_plural_are_individuals():
    theory = "James is a bird. The sheep is a sheep. James can fly. If James can fly then the sheep is sad."
    assert theory_proof(theory, "The sheep is sad.").nodes == ("James can fly.", "The sheep is sad.")


@pytest.mark.parametrize("proofs", ["", "[(((triple1) -> rule1)]", "[((-> rule1))]", "(" * 10_000])
def test_a_damaged_gold_proof_is_refused(proofs):
    with pytest.raises(NoProof, match="cannot be read"):
        read_trees(proofs)


def test_generated_proofs_follow_from_their_text():
    splits = proof_splits([], (60, 8, 12), seed=4)
    for proof in splits.train:
        again = theory_proof(proof.theory, proof.query)
        assert (again.answer, again.nodes, again.edges) == (proof.answer, proof.nodes, proof.edges)
    assert {proof.depth for proof in splits.train} == {2, 3, 4, 5}
    assert {proof.answer for proof in splits.train} == {True, False}
    assert any(len(proof.edges) >= len(proof.nodes) for proof in splits.train)  # not all are trees
    assert len({proof.group for proof in splits.test}) >= 8


@public
def test_the_papers_example_has_six_nodes_seven_edges_and_depth_five():
    paper = (SHARED / "papers" / "reasoning-dags.txt").read_text(encoding="utf-8")
    proof = theory_proof(*re.search(r"\nTheory\.\n(.+?)\nQuery\.\n(.+?)\n", paper, re.S).groups())
    assert (len(proof.nodes), len(proof.edges), proof.depth) == (6, 7, 5)


@public
@pytest.mark.parametrize("split", ["train", "dev", "test"])
@pytest.mark.slow
def test_derived_answers_match_proofwriter(split, tmp_path):
    records = json.loads((DATA / f"owa-depth5-{split}.json").read_bytes())
    labels = {record["id"]: record.pop("answer") for record in records}
    (tmp_path / "blind.json").write_text(json.dumps(records))
    proofs, skips = read_proofs(tmp_path / "blind.json")
    assert {p.id: "A" if p.answer else "B" for p in proofs} == {k: v for k, v in labels.items() if v != "C"}
    assert skips.counts == {"the answer is unknown": list(labels.values()).count("C")}


def lines(name):
    return [json.loads(line) for line in (DATA / name).read_bytes().splitlines()]


@public
@pytest.mark.slow
def test_derived_depths_and_answers_match_ruletaker():
    asked = [question for record in lines("ruletaker-depth5-dev.jsonl") for question in record["questions"]]
    wanted = {q["id"]: (q["meta"]["QDep"], q["label"]) for q in asked if q["meta"]["strategy"].endswith("proof")}
    proofs, skips = read_proofs(DATA / "ruletaker-depth5-dev.jsonl")
    assert {proof.id: (proof.depth, proof.answer) for proof in proofs} == wanted
    assert skips.counts == {"the answer rests on the failure to find a proof": len(asked) - len(wanted)}


@public
@pytest.mark.parametrize(
    "name", ["owa-birds-electricity-meta-test", "ruletaker-birds-electricity-meta-test", "ruletaker-natlang-meta-dev"]
)
@pytest.mark.slow
def test_every_gold_proof_loads_at_its_stated_depth(name):
    records = lines(f"{name}.jsonl")
    asked = {f"{record['id']}_{key}": q for record in records for key, q in record["questions"].items()}
    proofs, skips = read_proofs(DATA / f"{name}.jsonl")
    assert {p.id: p.depth for p in proofs} == {
        k: q["QDep"] for k, q in asked.items() if q["strategy"].endswith("proof")
    }
    assert {p.origin for p in proofs} == {"given"} and len(proofs) + skips.counts.total() == len(asked)
    assert not skips.named
    for proof in proofs:
        if stated := asked[proof.id].get("proofsWithIntermediates"):
            derived = {text for node, text in enumerate(proof.nodes) if proof.premises(node)}
            assert derived in [{step["text"] for step in (own["intermediates"] or {}).values()} for own in stated]
    for part in (part for record in records for kind in ("triples", "rules") for part in record[kind].values()):
        assert "fly." in part["text"] or read_sentence(part["text"]) == read_form(part["representation"])
