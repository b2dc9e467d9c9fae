import importlib.util
import json
from dataclasses import replace
from itertools import count

import numpy as np
import pandas as pd
import pytest
import torch
from tiny import make_network, save_model

from searcheval.errors import InputError
from searcheval.model import measures
from searcheval.model.capture import Read
from searcheval.model.measures import stored
from searcheval.model.models import load_model, wrap_model
from searcheval.model.programs import observe
from searcheval.stats.estimates import Estimate
from searcheval.stats.verdicts import judge
from searcheval.store.fingerprint import fingerprint
from searcheval.store.folder import RunFolder
from searcheval.store.results import Store
from searcheval.tasks.prompts import Text

JOBS = [(5, 6, 7), (5, 6, 8, 9), (10, 11), (12,)]
MEASURE = """
SCALE = 2
def helper(x, offset=1):
    return x + offset
class Scaler:
    def apply(self, x):
        return SCALE * x
def unrelated():
    return 1
def measure(x):
    return Scaler().apply(helper(x)) + sum(map(lambda y: y * 3, [x]))
"""
_names = count()

ROUNDING = 1e-5  # on states of up to 10: trials that share a pass round differently from one that runs alone


def states(model, ids):
    return {"states": (yield from observe(Read([ids]))).states}


def run(model, store, measure=states, **options):
    return np.array([result["states"] for result in stored(model, store, measure, JOBS, **options)])


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def measure_from(tmp_path, source):
    path = tmp_path / f"measure_{next(_names)}.py"
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.measure


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("SCALE = 2", "SCALE = 3", True),
        ("x + offset", "x - offset", True),
        ("offset=1", "offset=2", True),
        ("SCALE * x", "SCALE / x", True),
        ("y * 3", "y * 4", True),
        ("return 1", "return 2", False),
        ("def measure(x):", 'def measure(\n  x,\n):\n    "A docstring."\n    # a comment\n', False),
    ],
)
def test_a_fingerprint_follows_the_code_that_is_reached(tmp_path, old, new, changes):
    before, after = (fingerprint(measure_from(tmp_path, source)) for source in (MEASURE, MEASURE.replace(old, new)))
    assert (before != after) == changes


def test_token_offsets_have_the_same_fingerprint_as_tuples_and_as_lists():
    for rows in ([(0, 3), (3, 12)], [(5,), (), (1, 2, 3)], [(1, True)]):  # only tuples of ints take the short cut
        assert fingerprint(rows) == fingerprint([list(row) for row in rows])


def test_values_that_differ_have_different_fingerprints():
    values = [
        1,
        1.0,
        "1",
        True,
        (1,),
        ((1,),),
        (1, 2),
        ((1,), 2),
        {"a": 1},
        np.zeros(2000),
        np.eye(2000)[1000],
        torch.ones(2),
    ]
    assert len(set(map(fingerprint, values))) == len(values)


def test_a_second_run_loads_no_model(tiny_folder, store):
    first = run(load_model(tiny_folder), store)
    again = replace(load_model(tiny_folder), load=lambda: pytest.fail("the weights were loaded"))
    assert (run(again, store) == first).all()


def test_an_edited_measure_is_recomputed(tiny_model, store):
    def scaled(by):
        def measure(model, ids):
            return {"states": (yield from observe(Read([ids], states=lambda x: by * x))).states}

        return measure

    assert np.allclose(run(tiny_model, store, scaled(2)), 2 * run(tiny_model, store, scaled(1)))


def test_an_overwritten_checkpoint_is_recomputed(tmp_path, store):
    first = run(load_model(save_model(tmp_path / "model", seed=1)), store)
    assert not np.allclose(run(load_model(save_model(tmp_path / "model", seed=2)), store), first)


def test_a_loaded_model_that_is_trained_further_is_recomputed(tokenizer, store):
    network = make_network("gpt2", tokenizer)
    model = wrap_model(network, tokenizer)
    first = run(model, store)
    with torch.no_grad():
        network.transformer.h[0].attn.c_attn.weight.mul_(2)
    second = run(model, store)
    assert not np.allclose(second, first)
    assert np.allclose(second, run(wrap_model(network, tokenizer), Store(store.folder / "other")), atol=1e-6)


def test_the_chat_template_setting_is_part_of_the_key(tiny_folder, store):
    def length(model, text):
        yield from ()
        return {"tokens": np.int64(len(model.tokenizer.prompt(Text(text)).tokens.ids))}

    chat, bare = (
        next(stored(load_model(tiny_folder, chat_template=on), store, length, ["Hi"])) for on in (True, False)
    )
    assert chat["tokens"] > bare["tokens"]


def test_the_dtype_is_part_of_the_key(tiny_folder):
    assert load_model(tiny_folder, dtype="float32").identity() != load_model(tiny_folder, dtype="bfloat16").identity()


def test_a_non_finite_activation_is_an_error_and_is_not_stored(tokenizer, store):
    network = make_network("llama", tokenizer)
    model = wrap_model(network, tokenizer)
    model.engine  # noqa: B018 (built while the weights are sound)
    with torch.no_grad():
        network.get_input_embeddings().weight[7] = torch.inf
    with pytest.raises(InputError, match="NaN or infinite"):
        run(model, store)
    assert not list(store.folder.rglob("*.safetensors"))


def test_a_truncated_file_is_recomputed_with_a_warning(tiny_model, store):
    first = run(tiny_model, store)
    path = next(store.folder.rglob("*.safetensors"))
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.warns(UserWarning, match="damaged"):
        assert np.allclose(run(tiny_model, store), first, atol=ROUNDING)


def test_a_batch_that_runs_out_of_memory_is_halved(tiny_model, store, monkeypatch):
    expected, drive = run(tiny_model, Store(store.folder / "other")), measures.drive

    def small_memory(model, batch, on_finish):
        if len(batch) > 1:
            raise torch.OutOfMemoryError
        return drive(model, batch, on_finish)

    monkeypatch.setattr(measures, "drive", small_memory)
    assert np.allclose(run(tiny_model, store), expected, atol=ROUNDING)


def test_a_full_disk_is_named_and_harms_nothing(store, monkeypatch):
    store.put("ab", {"value": 1})

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(InputError, match="No space left"):
        store.put("ab", {"value": 2})
    assert store.get("ab") == {"value": 1} and not list(store.folder.rglob("*.part"))


def test_a_store_from_a_later_release_is_refused(store):
    (store.folder / "store.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="upgrade"):
        Store(store.folder)


def save_chapter(folder, claim, identity="a"):
    folder.open({"seed": 0}, {"identity": identity, "dtype": "float32"})
    folder.save(claim.partition(".")[0], {"claims": judge({claim: Estimate()})}, 0.0, "cpu")
    return pd.read_csv(folder.path / "claims.csv")["id"].tolist()


def test_a_chapter_adds_to_the_claims_and_erases_nothing(tmp_path):
    folder = RunFolder(tmp_path / "run")
    save_chapter(folder, "rsa.text")
    assert (
        save_chapter(folder, "behaviour.prefix") == save_chapter(folder, "rsa.text") == ["behaviour.prefix", "rsa.text"]
    )


def test_results_of_other_weights_are_set_aside_not_mixed_or_lost(tmp_path):
    folder = RunFolder(tmp_path / "run")
    save_chapter(folder, "rsa.text")
    with pytest.warns(UserWarning, match="model has changed"):
        assert save_chapter(folder, "behaviour.prefix", identity="b") == ["behaviour.prefix"]
    (old,) = (folder.path / "superseded").iterdir()
    assert RunFolder(old).claims()["id"].tolist() == ["rsa.text"]


def test_someone_elses_files_are_not_overwritten(tmp_path):
    (tmp_path / "book").mkdir()
    with pytest.raises(InputError, match="would be overwritten"):
        RunFolder(tmp_path).check_settings({})
