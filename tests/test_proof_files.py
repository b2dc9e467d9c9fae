"""Files, folders and splits of proofs and word problems, and `searcheval proofs`."""

import json
import subprocess
import sys
from fractions import Fraction
from pathlib import Path
from random import Random

import pandas as pd
import pytest

from searcheval.errors import InputError
from searcheval.tasks.proofs.dag import NoProof
from searcheval.tasks.proofs.proof_files import print_proofs, read_proofs
from searcheval.tasks.proofs.proof_sets import problem_splits, proof_splits
from searcheval.tasks.proofs.theories import generated_proofs
from searcheval.tasks.proofs.word_problems import Problem, annotated_proof, generated_problem, numbers_in

GSM8K = Path(__file__).parents[2] / "shared" / "data" / "gsm8k"
THEORY = "Zoë is wet. Wet things are cold. If something is wet and cold then it is sad."
FLAT = {"id": "z1", "context": THEORY, "question": "Is this true, false, or unknown? Zoë is not sad.", "answer": "B"}
CHAIN = (("Zoë is wet.", "Zoë is cold.", "Zoë is sad."), ((0, 1), (0, 2), (1, 2)))


def save(path, *records, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), encoding=encoding)
    return path


def meta(proofs, **question):
    "A theory with two ways to be sad: at once by rule 3, or by way of cold."
    wet, cold, sad = (f'("something" "is" "{word}" "+")' for word in ("wet", "cold", "sad"))
    rules = [(f"({wet})", cold), (f"({wet} {cold})", sad), (f"({wet})", sad), (f"({cold})", wet)]
    return {
        "id": "m",
        "triples": {"triple1": {"text": "Zoë is wet.", "representation": wet.replace("something", "Zoë")}},
        "rules": {
            f"rule{n}": {"text": "A rule.", "representation": f"({a} -> {b})"} for n, (a, b) in enumerate(rules, 1)
        },
        "questions": {"Q1": {"question": "Zoë is sad.", "answer": True, "proofs": proofs} | question, "Q2": None},
    }


LONG, SHORT = "((triple1 ((triple1) -> rule1)) -> rule2)", "((triple1) -> rule3)"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "record",
    [
        FLAT,
        FLAT | {"options": ["A) Unknown", "B) True", "C) False"], "answer": "C"},
        {"Theory": THEORY.replace(". ", ".\n"), "Question": "Zoë isn't sad", "Answer": "FALSE"},
        FLAT | {"context": THEORY.replace(" and ", "\nand ")},
        FLAT | {"context": THEORY.replace(". ", "\n").rstrip(".")},
        FLAT | {"context": THEORY.rstrip(".").split(". ")},
        FLAT | {"context": ["Zoë is wet", "", THEORY.partition(". ")[2]]},
        {"context": THEORY, "questions": ["Zoë is not sad."]},
        {"context": THEORY, "questions": {"Q1": "Zoë is not sad."}},
        {"context": THEORY, "questions": "Zoë is not sad."},
        {"context": THEORY, "questions": [{"id": "a", "text": "Zoë is not sad.", "label": False}]},
        meta(f"[({LONG})]", question="Zoë is not sad.", answer=False),
        {"theory": THEORY, "query": "?", "answer": False, "nodes": CHAIN[0], "edges": [[0.0, 1.0], [0, 2], ["1", 2]]},
    ],
)
def test_each_layout_gives_the_same_proof(tmp_path, record, encoding):
    (proof,), skips = read_proofs(save(tmp_path / "a.jsonl", record, encoding=encoding))
    assert (proof.nodes, proof.edges, proof.answer) == (*CHAIN, False) and not skips.counts


@pytest.mark.parametrize(
    ("record", "depth"),
    [
        (meta(f"[({LONG})]"), 2),  # gold, though the chainer knows a shorter one
        (meta(f"[({LONG} OR {SHORT})]"), 1),
        (meta("[(((((((triple1) -> rule1)) -> rule4)) -> rule3))]"), 1),  # wet from cold from wet
        (
            meta(
                "",
                proofsWithIntermediates=[
                    {"representation": "((triple1 ((triple1) -> (rule1 % int1))) -> (rule2 % int1))"}
                ],
            ),
            2,
        ),
        (meta(""), 1),
    ],
)
def test_the_shallowest_gold_proof_is_used(tmp_path, record, depth):
    (proof,), _ = read_proofs(save(tmp_path / "a.jsonl", record))
    assert (proof.id, proof.depth, len(proof.nodes)) == ("m_Q1", depth, depth + 1)


@pytest.mark.parametrize(
    ("yes", "no"),
    [
        ("entailment", "not entailment"),
        ("Entailed", "NOT_ENTAILMENT"),
        ("proved", "contradiction"),
        (1.0, 0.0),
        ("1.0", "0.00"),
        ("T", "F"),
        ("True.", "False."),
    ],
)
def test_a_label_is_read_in_its_usual_spellings(tmp_path, yes, no):
    records = [{"context": THEORY, "question": "Zoë is sad.", "label": label} for label in (yes, no)]
    (proof,), skips = read_proofs(save(tmp_path / "a.jsonl", *records))
    assert (proof.id, proof.answer) == ("line-1", True) and "line 2" in skips.named[0]


def test_not_entailment_is_false_in_a_closed_world_and_neutral_opens_it(tmp_path):
    theory = "Zoë is wet. If something is wet and not warm then it is sad."
    record = {"context": theory, "question": "Zoë is not sad.", "label": "not entailment"}
    assert [proof.answer for proof in read_proofs(save(tmp_path / "a.jsonl", record))[0]] == [False]
    _, skips = read_proofs(save(tmp_path / "a.jsonl", record | {"label": "neutral"}))
    assert skips.counts == {"the answer is unknown": 1}


@pytest.mark.parametrize("save_as", ["to_parquet", "to_feather"])
def test_a_columnar_file_is_told_to_become_json_lines(tmp_path, save_as):
    getattr(pd.DataFrame([FLAT]), save_as)(path := tmp_path / "test-00000.parquet")
    for given in (path, tmp_path):
        with pytest.raises(InputError, match="export JSON Lines"):
            print_proofs(given)
        with pytest.raises(InputError, match="export JSON Lines"):
            proof_splits([given], (3, 3, 3), 0)


def test_faults_in_the_data_are_named_and_counted(tmp_path, capsys):
    odd, unknown = FLAT | {"context": THEORY + " Cats may purr."}, FLAT | {"question": "Zoë is big.", "answer": "C"}
    print_proofs(
        save(tmp_path / "a.jsonl", FLAT, odd, FLAT | {"answer": "A"}, unknown, meta("[(((triple1) -> rule1))]"))
    )
    out, err = capsys.readouterr()
    assert [json.loads(line)["id"] for line in out.splitlines()] == ["z1"]
    assert "line 2: cannot parse 'Cats may purr.'" in err and "line 3, 'z1': the file's answer is not" in err
    assert "line 5, 'm_Q1': the gold proof does not prove" in err
    assert "1 with a proof, 4 skipped" in err and "1: the answer is unknown" in err


def test_the_world_is_told_from_the_file_or_given(tmp_path):
    theory = "Zoë is wet. If something is wet and not warm then it is sad."
    closed = save(tmp_path / "a.jsonl", {"context": theory, "questions": [{"text": "Zoë is sad.", "label": True}]})
    opened = save(tmp_path / "b.jsonl", {"context": theory, "question": "Zoë is sad.", "answer": "Unknown"})
    for path, world, found in [(closed, None, 1), (closed, "open", 0), (opened, None, 0), (opened, "closed", 1)]:
        proofs, skips = read_proofs(path, world)
        assert len(proofs) == found and not skips.named
    with pytest.raises(InputError, match="open, closed"):
        read_proofs(closed, "flat")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no records"),
        (json.dumps(FLAT) + "\n" + json.dumps(FLAT)[:50], "line 2: not valid JSON"),
        ('{"a": 1}', "line 1: expected a 'context'"),
        (json.dumps(FLAT | {"context": 7}), "'context' must be text"),
        (json.dumps(FLAT | {"answer": "perhaps"}), "not 'perhaps'"),
        (json.dumps(FLAT | {"context": "Cats may purr."}), "cannot parse 'Cats may purr.'"),
        (json.dumps({"context": THEORY, "questions": [3]}), "must be a JSON object"),
        (json.dumps({"theory": THEORY, "allInferences": []}), "staged"),
        (
            json.dumps({"question": "q", "nodes": ["a", "b"], "edges": [[0, 1], [1, 0]]}),
            "line 1: the edges form a cycle",
        ),
        (json.dumps({"question": "q", "nodes": ["a", "b"], "edges": [[1, 2]]}), "indices start at 0"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(tmp_path, text, cause):
    (tmp_path / "bad.jsonl").write_text(text)
    with pytest.raises(InputError, match=f"bad.jsonl.*{cause}"):
        read_proofs(tmp_path / "bad.jsonl")


def mutated(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        copy = value.copy()
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        copy[key] = mutated(value[key], rng)
        return copy
    cut = value[: rng.randrange(len(value))] if isinstance(value, str) else None
    return rng.choice([None, 0, -1.5, True, "", "?", [], {}, [[]], {"a": 1}, "####", "<<=>> #### 1/0", cut, cut])


def test_no_damaged_record_crashes(tmp_path):
    rng, problem = Random(0), generated_problem("a", 0, 3)
    dag = {"question": "q", "answer": "1", "nodes": [{"id": "a", "text": "A"}, "B"], "edges": [["a", 1]]}
    records = [FLAT, meta(f"[({LONG})]"), {"question": problem.question, "answer": problem.solution}, dag]
    refused = 0
    for _ in range(600):
        try:
            read_proofs(save(tmp_path / "a.jsonl", mutated(rng.choice(records), rng)))
        except InputError:
            refused += 1
    assert 100 < refused < 550


def test_the_command_needs_no_torch_and_its_output_reads_back(tmp_path):
    problem = generated_problem("a", 0, 3)
    path = save(tmp_path / "a.jsonl", FLAT, {"question": problem.question, "answer": problem.solution})
    code = "import sys; sys.modules['torch'] = None; from searcheval.study.cli.app import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "proofs", path], capture_output=True, text=True, check=True)
    first = json.loads(done.stdout.splitlines()[0])
    assert (first["query"], first["answer"], first["depth"]) == ("Zoë is not sad.", False, 2)
    (tmp_path / "b.jsonl").write_text(done.stdout)
    before, after = (
        [(p.id, p.theory, p.answer, p.nodes, p.edges) for p in read_proofs(f)[0]] for f in (path, tmp_path / "b.jsonl")
    )
    assert before == after and len(before) == 2


def theories(*numbers):
    proofs = [proof for number in numbers for proof in generated_proofs(f"t{number}", 0)]
    return [{"id": proof.id, "context": proof.theory, "question": proof.query} for proof in proofs]


def numbers(proofs):
    return {int(proof.id.split("-")[0][1:]) for proof in proofs}


def test_a_release_folder_gives_its_open_depth_5_splits(tmp_path):
    for folder, start in (("CWA/depth-5", 100), ("OWA/depth-3", 200), ("OWA/depth-5", 0)):
        for split, own in (("train", range(6)), ("dev", range(6, 9)), ("test", range(9, 12))):
            save(tmp_path / folder / f"meta-{split}.jsonl", *theories(*(start + n for n in own)))
    save(tmp_path / "OWA/depth-5/meta-stage-train.jsonl", {"theory": THEORY, "allInferences": []})
    save(tmp_path / "OWA/depth-5/._meta-train.jsonl", {"theory": 0})
    splits = proof_splits([tmp_path], (99, 9, 9), seed=0)
    assert [numbers(own) for own in (splits.train, splits.dev, splits.test)] == [set(range(6)), {6, 7, 8}, {9, 10, 11}]
    assert "depth-5/meta-train.jsonl" in splits.source and "18 of 99 for train" in splits.source
    assert min(numbers(proof_splits([tmp_path / "CWA"], (9, 9, 9), seed=0).test)) == 109


def test_one_file_is_split_by_theory_and_a_smaller_count_is_a_prefix(tmp_path):
    path = save(tmp_path / "mine-test.jsonl", *theories(*range(40)))
    small, large = proof_splits([path], (7, 3, 9), seed=0), proof_splits([path], (200, 200, 200), seed=0)
    assert [len(numbers(own)) for own in (large.train, large.dev, large.test)] == [25, 5, 10]
    assert len(numbers(large.train + large.dev + large.test)) == 40 and len(large.test) == 30
    assert (small.train, small.dev, small.test) == (large.train[:7], large.dev[:3], large.test[:9])
    assert len(numbers(small.test)) >= 8 and numbers(proof_splits([path], (1, 1, 30), seed=1).test) != numbers(
        large.test
    )


def test_a_theory_in_two_files_stays_in_test_even_if_shuffled(tmp_path):
    shuffled = [r | {"context": ". ".join(reversed(r["context"][:-1].split(". "))) + "."} for r in theories(0)]
    files = [save(tmp_path / "train.jsonl", *theories(*range(9))), save(tmp_path / "test.jsonl", *shuffled)]
    splits = proof_splits(files, (99, 9, 9), seed=0)
    assert numbers(splits.test) == {0} and numbers(splits.train + splits.dev) == set(range(1, 9))
    assert splits.skipped["its theory is also in another split"] == 3


def test_data_is_told_apart_by_content_and_never_swapped_for_generated(tmp_path):
    words = save(tmp_path / "a.jsonl", *word_problems(16))
    logic = save(tmp_path / "b.jsonl", *theories(*range(8)))
    assert "a.jsonl" in problem_splits([words, logic], 16, 0, 3).source
    assert "b.jsonl" in proof_splits([tmp_path], (3, 3, 3), 0).source
    assert proof_splits([words], (3, 3, 3), 0).generated and problem_splits([logic], 8, 0, 3).generated
    with pytest.raises(InputError, match="too few word problems of depth 9"):
        problem_splits([words], 16, 0, 9)
    with pytest.raises(InputError, match="c.jsonl, line 1"):
        proof_splits([save(tmp_path / "c.jsonl", {"a": 1})], (3, 3, 3), 0)


def word_problems(count):
    problems = (generated_problem(str(n), 0, 3) for n in range(count))
    return [{"question": problem.question, "answer": problem.solution} for problem in problems]


@pytest.mark.parametrize("printed", [True, False])
@pytest.mark.parametrize("step", [1, -1])
def test_a_mixed_file_serves_each_kind_as_its_own_file_would(tmp_path, capsys, monkeypatch, printed, step):
    monkeypatch.setattr("searcheval.tasks.proofs.proof_files._END", 3000)  # the second kind starts past the head

    def drawn(path):
        both = proof_splits([path], (99, 99, 99), 0), problem_splits([path], 16, 0, 3)
        return [[(p.theory, p.answer, p.nodes) for p in own] for s in both for own in (s.train, s.dev, s.test)]

    logic, words = theories(*range(8)), word_problems(16)
    save(tmp_path / "apart/a.jsonl", *logic)
    save(tmp_path / "apart/b.jsonl", *words)
    print_proofs(tmp_path / "apart")
    lines = capsys.readouterr().out.splitlines()
    mixed = save(tmp_path / "mixed/all.jsonl", *([*map(json.loads, lines)] if printed else logic + words)[::step])
    assert drawn(mixed) == drawn(mixed.parent) == drawn(tmp_path / "apart")
    print_proofs(mixed.parent)
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == len(lines) and "warning" not in err


def test_data_with_none_of_the_kind_gives_a_warning_with_the_rule(tmp_path, capsys):
    dags = save(tmp_path / "a.jsonl", {"theory": THEORY, "query": "Zoë is sad.", "nodes": CHAIN[0], "edges": CHAIN[1]})
    for given in (dags, tmp_path):
        assert proof_splits([given], (1, 1, 1), 0).generated
        err = capsys.readouterr().err
        assert f"no proofs in {given}, so generated" in err and "'answer' is true or false" in err
    assert problem_splits([save(tmp_path / "b.jsonl", FLAT)], 8, 0, 3).generated
    assert "no word problems in" in capsys.readouterr().err
    assert proof_splits([], (1, 1, 1), 0).generated and not capsys.readouterr().err


def test_dev_and_test_files_are_pooled_when_there_is_no_train_file(tmp_path):
    files = [
        save(tmp_path / "dev.jsonl", *theories(*range(8))),
        save(tmp_path / "test.jsonl", *theories(*range(8, 16))),
    ]
    one = save(tmp_path / "all.jsonl", *theories(*range(16)))
    named, pooled = (proof_splits(given, (99, 99, 99), 0) for given in (files, [one]))
    assert (named.train, named.dev, named.test) == (
        pooled.train,
        pooled.dev,
        pooled.test,
    ) and "held out" in named.source


def solve(question, *lines):
    return annotated_proof(Problem("1", "1", question, "\n".join(lines)))


def test_annotations_give_a_worked_dag():
    proof = solve(
        "Mr. Li earns $1,200. It rains. He saves 25% of it. His wife saves twice as much. How much do they save?",
        "How much is his? ** He saves 1,200*.25=$<<1200*.25=300>>300.",
        "She saves <<300*2=600>>600, so in all they save <<600+300=900>>900.",
        "That is a lot.",
        "#### 900",
    )
    assert proof.nodes[:2] == ("Mr. Li earns $1,200.", "He saves 25% of it.")
    assert proof.nodes[3:] == ("He saves 1,200*.25=$300.", "She saves 600, so in all they save 900.")
    assert set(proof.edges) == {(0, 3), (1, 3), (2, 4), (3, 4)} and proof.answer == "900" and not proof.ambiguous


def test_a_number_with_two_sources_is_flagged():
    proof = solve("Al has 2 cats. Bo has 3. Each eats 5 fish.", "<<2+3=5>>5 cats", "<<5*5=25>>25 fish", "#### 25")
    assert proof.ambiguous == ("5",) and proof.premises(4) == [3, 2]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["<<2+3=5>>5", "#### 6"], "gives the final answer"),
        (["2+3 = 5", "<<5*4=20>>20", "#### 20"], "has no calculator annotation"),
        (["<<2+3=5>>5", "<<2*4=8>>8", "#### 8"], "does not lead"),
        (["<<2+3=5>>5" * 5000, "#### 5"], "characters"),
    ],
)
def test_a_solution_with_a_gap_is_skipped(lines, cause):
    with pytest.raises(NoProof, match=cause):
        solve("There are 2, 3 and 4.", *lines)


def test_numbers_are_found_in_their_other_forms():
    assert numbers_in("Two-thirds of 3/4") >= {2, 3, 4, Fraction(2, 3), Fraction(3, 4)}
    assert numbers_in("Someone often has 1,2,3.") == {1, 2, 3}


def test_generated_edges_are_the_people_that_each_sentence_names():
    for seed in range(30):
        proof = annotated_proof(generated_problem("p", seed, depth := 2 + seed % 14))
        assert proof.depth in (depth, depth + 1) and not proof.ambiguous
        for step in (node for node in range(len(proof.nodes)) if proof.premises(node)):
            (fact,) = (text for text in proof.theory.split(". ") if text.split()[0] == proof.nodes[step].split()[0])
            named = {word for word in fact.split() if word.istitle()}
            assert {proof.nodes[premise].split()[0] for premise in proof.premises(step)} == named


@pytest.mark.skipif(not GSM8K.is_dir(), reason="the public GSM8K files are not beside this checkout")
def test_every_gsm8k_problem_is_read_or_counted():
    proofs, skips = read_proofs(GSM8K / "test.jsonl")
    assert len(proofs) + skips.counts.total() == 1319 and len(proofs) > 1000
    assert not any("<<" in text for proof in proofs for text in proof.nodes)
