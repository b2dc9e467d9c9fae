"""Node states against plain transformers, the cache of trained probes, and the saved file."""

import json
import re
from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from tiny import make_network, make_tokenizer, save_model

from searcheval.dags.measures import fitting, states
from searcheval.dags.measures.fitting import CONDITIONS, fit, run_splits
from searcheval.dags.measures.rebuilding import rebuild
from searcheval.dags.measures.states import proof_states, state_jobs
from searcheval.dags.probes import probes_study
from searcheval.dags.saved import PROBES_FILE, load_probes
from searcheval.errors import InputError
from searcheval.model.models import wrap_model
from searcheval.model.run import open_run
from searcheval.tasks.proofs.dag import Proof

# The tiny tokenizers learnt scratchpads, so with `pieces` these statements merge with the newline before them.
THEORY = "Rex is wet. Wet things are cold. Room 3"
PROOFS = [
    Proof("1", "rex", THEORY, "Rex is sad.", True, ("Rex is wet.", "Visited: Room 3", "Rex is sad."), ((0, 1), (1, 2))),
    Proof("2", "tom", "Tom is red.", "Tom is big.", False, ("Tom is red.", "Tom is not big."), ((0, 1),)),
    Proof("3", "rex", THEORY, "Rex is", True, ("Frontier: Room 1", "Rex is wet.", "Rex is"), ((0, 2), (1, 2))),
]
SIZES = {"train_proofs": 6, "dev_proofs": 3, "test_proofs": 3, "probe_epochs": 3, "resamples": 100}


@torch.no_grad()
def plain_state(network, tokenizer, before, statement):
    """The statement's mean state at every layer, and whether its first token reaches back into the context."""
    encoded = tokenizer(before + statement, return_offsets_mapping=True)
    own = [index for index, (_, end) in enumerate(encoded.offset_mapping) if end > len(before)]
    last = []
    hook = network.model.norm.register_forward_pre_hook(lambda _, inputs: last.append(inputs[0]))
    hidden = network(torch.tensor([encoded.input_ids]), output_hidden_states=True).hidden_states
    hook.remove()
    return torch.cat([*hidden[:-1], *last])[:, own].mean(1).numpy(), encoded.offset_mapping[own[0]][0] < len(before)


@pytest.mark.parametrize(("style", "kind"), [("bytes", "llama"), ("pieces", "llama"), ("pieces", "phi3")])
@pytest.mark.slow
def test_shared_states_match_one_statement_at_a_time(style, kind):
    tokenizer = make_tokenizer(style)
    network = make_network(kind, tokenizer)
    run, merged = open_run(wrap_model(network, tokenizer, "tiny"), profile="smoke"), False
    for view, before in {"theory": "{0.theory}\n", "query": "{0.theory}\nQuery: {0.query}\n", "alone": ""}.items():
        plain = [plain_state(network, tokenizer, before.format(p), text) for p in PROOFS for text in p.nodes]
        expected = np.stack([state for state, _ in plain], axis=1)
        errors = abs(proof_states(run, PROOFS, view) - expected).max((1, 2))
        assert (errors < 1e-4 * abs(expected).max((1, 2))).all(), view
        merged |= any(crosses for _, crosses in plain)
    assert merged == (style == "pieces")


def test_a_theory_is_one_job_for_all_its_proofs_and_both_views():
    jobs = state_jobs(PROOFS, "theory", queries=True)
    assert len(jobs) == 2 and jobs == state_jobs(PROOFS, "query", queries=False)
    assert len(jobs[0]) == 5 + 6  # the two proofs share one statement, but not their queries
    reordered = replace(PROOFS[1], nodes=PROOFS[1].nodes[::-1])
    assert state_jobs([reordered], "theory", queries=True) == jobs[1:]


def test_states_that_spill_to_disk_are_the_same_and_leave_no_file(tiny_model, monkeypatch):
    run = open_run(tiny_model, profile="smoke")
    held = proof_states(run, PROOFS)
    files = set(run.store.folder.rglob("*"))
    monkeypatch.setattr(states, "IN_MEMORY", 0)
    spilt = proof_states(run, PROOFS)
    assert isinstance(spilt, np.memmap) and (spilt == held).all() and set(run.store.folder.rglob("*")) == files


@pytest.mark.slow
def test_probes_are_trained_once_and_again_when_anything_changes(tiny_model, monkeypatch):
    run = open_run(tiny_model, profile="smoke", settings=SIZES)
    splits = run_splits(run)
    fits = {name: fit(run, splits, name) for name in CONDITIONS}
    assert len({fitted.probes.node_weights.tobytes() for fitted in fits.values()}) == len(CONDITIONS)
    direct = fitting.fit_states(proof_states(run, fitting.every_proof(splits)), splits, 3)
    assert direct.scores.equals(fits["probe"].scores)

    written, put = [], run.store.put
    monkeypatch.setattr(run.store, "put", lambda key, *rest: written.append(key) or put(key, *rest))
    tiny_model.unload()
    assert fit(run, splits).scores.equals(fits["probe"].scores)
    assert not written and "engine" not in vars(tiny_model)
    fit(replace(run, settings=replace(run.settings, probe_epochs=4)), splits)
    fit(run, replace(splits, dev=splits.test, test=splits.dev))
    assert len(set(written)) == 2


def test_an_empty_split_or_unknown_condition_is_named(tiny_model):
    run = open_run(tiny_model, profile="smoke", settings=SIZES)
    with pytest.raises(InputError, match="need a dev proof"):
        fit(run, replace(run_splits(run), dev=()))
    with pytest.raises(InputError, match="choose from probe, query shown"):
        fit(run, run_splits(run), "bow")


@pytest.fixture(scope="module")
def studied(tiny_folder, tmp_path_factory):
    home = tmp_path_factory.mktemp("probes")
    run = open_run(tiny_folder, profile="smoke", out=home / "runs/my-run", settings=SIZES | {"store": home / "store"})
    return home, run, run.study("dags/probes", probes_study)


@pytest.mark.slow
def test_claims_about_several_models_say_that_a_run_has_one(studied):
    claims = studied[2]["claims"].set_index("id").loc[["dag.scale", "dag.recipe", "dag.families"]]
    assert (claims.verdict == "not measurable").all() and claims.reason.str.endswith("a run has one model").all()


def test_the_three_lines_of_the_manual(studied, monkeypatch):
    manual = (Path(__file__).parents[1] / "docs/proofs.md").read_text(encoding="utf-8")
    code = re.search(r"```python\n(.*?)```", manual, re.S)[1]
    monkeypatch.chdir(studied[0])
    exec(code, names := {})
    dag = names["dag"]
    assert len([line for line in code.splitlines() if line]) == 3 and nx.is_directed_acyclic_graph(dag)
    assert len(dag) == 3 and dag.number_of_edges() >= 2
    assert all(0 <= chance <= 1 for *_, chance in dag.edges(data="probability"))


def test_reloaded_probes_rebuild_what_the_study_did(studied):
    run = studied[1]
    saved, fitted = load_probes(run.folder.path), fit(run, run_splits(run))
    for proof, reading in zip(fitted.splits.test, fitted.test, strict=True):
        dag = saved.reconstruct(proof.theory, proof.nodes, layer=2)
        edges = rebuild(reading, 2, saved.thresholds[2])
        assert set(dag.edges) == {(proof.nodes[u], proof.nodes[v]) for u, v in edges}
        depths = fitting.as_depths(reading, fitted.depth_map())[2]
        assert np.allclose([depth for _, depth in dag.nodes(data="depth")], depths, atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("", ["a", "b"]), "theory"),
        (("t", "one text"), "list of 2 to"),
        (("t", [str(n) for n in range(501)]), "list of 2 to 500"),
        (("t", ["a", " "]), "statement 2 has no text"),
        (("t", ["a", "b", "a "]), "statement 3 repeats"),
        (("t", ["a", "b"], 3), "choose from 0 to 2"),
    ],
)
def test_bad_statements_are_refused(studied, arguments, message):
    with pytest.raises(InputError, match=message):
        load_probes(studied[1].folder.path, studied[1].model).reconstruct(*arguments)


def test_other_models_and_bad_files_are_refused(studied, tmp_path):
    good, bad = studied[1].folder.path / PROBES_FILE, tmp_path / "bad.safetensors"
    with pytest.raises(InputError, match="other weights"):
        load_probes(good, save_model(tmp_path / "other", seed=1))
    with pytest.raises(InputError, match="no such file"):
        load_probes(tmp_path)
    with safe_open(good, "numpy") as file:
        header, tensors = json.loads(file.metadata()["searcheval.probes"]), load_file(good)
    for changes, arrays, message in [
        ({"format": 2}, {}, "has format 2.*upgrade"),
        ({"layer": 9}, {}, "damaged"),
        ({"model": None}, {}, "damaged"),
        ({}, {"thresholds": np.zeros(2)}, "damaged"),
        ({}, {"depth_map": tensors["depth_map"] * np.nan}, "damaged"),
    ]:
        save_file(tensors | arrays, bad, {"searcheval.probes": json.dumps(header | changes)})
        with pytest.raises(InputError, match=message):
            load_probes(bad)
    for content in (good.read_bytes()[:-9], b"", (tmp_path / "other/model.safetensors").read_bytes()):
        bad.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            load_probes(bad)
