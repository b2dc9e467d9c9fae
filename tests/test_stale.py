"""The store never serves a result of another model, file or library, and does serve the rest."""

import importlib
import json
import os
import subprocess
import sys
import warnings
from functools import wraps
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import peft
import pytest
import torch
from safetensors.numpy import load_file, save_file
from sklearn.linear_model import LinearRegression
from tiny import make_network
from transformers import AutoModelForCausalLM
from transformers.models.llama import modeling_llama

from searcheval.errors import InputError
from searcheval.model.engine.routes import Ask
from searcheval.model.measures import stored
from searcheval.model.models import load_model, wrap_model
from searcheval.model.run import open_run
from searcheval.store.fingerprint import library_version
from searcheval.store.results import Store

pytestmark = pytest.mark.filterwarnings("ignore:no key can cover")
IDS = tuple(range(5, 25))


def scores(model, ids):
    (found,) = yield [Ask(ids)]
    return {"scores": found.numpy()}


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def network(tokenizer):
    return make_network("llama", tokenizer)


def served(model, network, store):
    """What the store gives, which must be what the network gives now."""
    (found,) = stored(model, store, scores, [IDS])
    with torch.no_grad():
        expected = network(torch.tensor([IDS])).logits[0, -1].log_softmax(-1)
    np.testing.assert_allclose(found["scores"], expected, atol=1e-4)
    return found["scores"]


def test_adapters_that_are_disabled_switched_scaled_or_merged(network, tokenizer, store):
    def lora():
        return peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)

    network = peft.get_peft_model(network, lora(), "one")
    network.add_adapter("b", lora())
    model = wrap_model(network, tokenizer)
    first = served(model, network, store)
    with network.disable_adapter():
        assert not np.allclose(served(model, network, store), first, atol=0.01)
    served(model, network, store)
    assert len(store.files()) == 2  # the first result was found again
    network.set_adapter("b")
    served(model, network, store)
    network.model.model.layers[0].self_attn.v_proj.set_scale("b", 3)
    served(model, network, store)
    for change in (network.merge_adapter, network.unmerge_adapter, network.merge_and_unload):
        change()
        served(model, network, store)


def test_an_adapter_that_adds_tokens_is_refused(network, tokenizer):
    network = peft.get_peft_model(network, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4))
    with pytest.raises(InputError, match="virtual tokens"):
        wrap_model(network, tokenizer)


class Scale:
    by = 1.0

    def __call__(self, part, inputs, output):
        return self.by * output if isinstance(part, modeling_llama.LlamaMLP) else None


@pytest.mark.parametrize("wrapped", [True, False])
@pytest.mark.parametrize("way", ["everywhere", "class", "function"])
@pytest.mark.slow
def test_code_that_changes_every_network(network, tokenizer, tiny_folder, store, monkeypatch, request, way, wrapped):
    model, scale = wrap_model(network, tokenizer) if wrapped else load_model(tiny_folder), Scale()
    first = served(model, network, store)
    mlp, turn = modeling_llama.LlamaMLP.forward, modeling_llama.rotate_half
    if way == "everywhere":
        request.addfinalizer(torch.nn.modules.module.register_module_forward_hook(scale).remove)
    elif way == "class":
        monkeypatch.setattr(modeling_llama.LlamaMLP, "forward", wraps(mlp)(lambda self, x: scale.by * mlp(self, x)))
    else:
        monkeypatch.setattr(modeling_llama, "rotate_half", lambda x: scale.by * turn(x))
    for scale.by in (1.0, 0.0, 2.0):
        assert np.allclose(served(model, network, store), first, atol=1e-3) == (scale.by == 1)
    assert len(store.files()) == 1


@pytest.mark.parametrize("way", ["hook", "forward"])
def test_a_hook_that_is_added_changed_and_removed(network, tokenizer, store, way):
    model, mlp, scale = wrap_model(network, tokenizer), network.model.layers[0].mlp, Scale()
    first, stock = served(model, network, store), mlp.forward
    if way == "hook":
        remove = mlp.register_forward_hook(scale).remove
    else:
        mlp.forward, remove = lambda x: scale.by * stock(x), lambda: delattr(mlp, "forward")
    for scale.by in (0.0, 2.0):
        assert not np.allclose(served(model, network, store), first, atol=0.01)
    remove()
    served(model, network, store)
    assert len(store.files()) == 1


def test_a_run_tells_a_changed_hook_from_one_that_only_records(network, tokenizer):
    run, scale, seen = open_run(wrap_model(network, tokenizer), profile="smoke"), Scale(), []
    network.model.layers[0].mlp.register_forward_hook(scale)
    network.model.layers[1].register_forward_hook(lambda _, __, output: seen.append(output))

    def study(run):
        return {"table": pd.DataFrame([run.derive("ab", lambda: {"by": scale.by}, "")])}

    run.study("one", study)
    run.study("two", study)
    assert list(run.folder.manifest["chapters"]) == ["one", "two"]
    scale.by = 0.0
    with pytest.warns(UserWarning, match="model has changed"):
        assert run.study("two", study)["table"].by.item() == 0


def test_a_network_that_was_asked_for_its_states_keeps_its_results(network, tokenizer, store):
    model = wrap_model(network, tokenizer)
    served(model, network, store)
    before = model.identity()
    network.train()(torch.tensor([IDS]), output_hidden_states=True)
    with warnings.catch_warnings(action="error"):
        served(model, network.eval(), store)
    assert model.identity() == before and len(store.files()) == 1


@pytest.mark.parametrize("measured", [True, False])
@pytest.mark.parametrize("what", ["weight", "attribute", "buffer"])
@pytest.mark.slow
def test_a_network_that_is_changed_in_place(network, tokenizer, store, what, measured):
    model = wrap_model(network, tokenizer)
    served(model, network, store) if measured else model.engine
    if what == "weight":
        network.model.layers[0].mlp.up_proj.weight.data.mul_(2)
    elif what == "attribute":
        network.model.layers[0].self_attn.scaling = 0.0
    else:
        network.model.rotary_emb.inv_freq = 2 * network.model.rotary_emb.inv_freq
    served(model, network, store)


def test_a_network_that_changed_dtype_must_be_wrapped_again(network, tokenizer):
    model = wrap_model(network, tokenizer)
    network.bfloat16()
    with pytest.raises(InputError, match="wrap it again"):
        model.describe()


def measure_with(read):
    def measure(model, job):
        yield from ()
        return {"value": float(read(job))}

    return measure


def with_open(folder):
    with open(f"{folder}/x.json") as file:  # noqa: PTH123
        return json.loads(file.read())


def with_a_late_import(folder):
    import linecache

    return linecache.updatecache(f"{folder}/x.json")[0]


READERS = {
    "open": with_open,
    "late import": with_a_late_import,
    "pathlib": lambda folder: Path(folder, "x.json").read_text(),
    "numpy": lambda folder: np.loadtxt(f"{folder}/x.json"),
    "pandas": lambda folder: pd.read_csv(f"{folder}/x.json", header=None).iloc[0, 0],
    "compiled": lambda folder: load_file(f"{folder}/x.safetensors")["x"][0],
}


@pytest.mark.parametrize("name", READERS)
def test_a_file_that_a_measure_reads(tiny_model, store, tmp_path, name):
    for value in (1, 2):
        (tmp_path / "x.json").write_text(str(value))
        save_file({"x": np.array([value])}, tmp_path / "x.safetensors")
        assert list(stored(tiny_model, store, measure_with(READERS[name]), [str(tmp_path)])) == [{"value": value}]
    assert not store.files()


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (nx.path_graph, len),
        (lambda n: LinearRegression().fit([[0], [1]], [0, n]), lambda probe: probe.coef_[0].round()),
        (torch.nn.LeakyReLU, lambda layer: -layer(-torch.ones(1))),
    ],
)
def test_the_state_of_a_librarys_object_is_part_of_the_key(tiny_model, store, make, read):
    for value in (1, 2, 1):
        assert list(stored(tiny_model, store, measure_with(read), [make(value)])) == [{"value": value}]
    assert len(store.files()) == 2


@pytest.mark.parametrize("library", ["torch", "transformers", "tokenizers", "numpy", "networkx"])
def test_another_version_of_a_library_is_another_key(tiny_model, store, monkeypatch, library):
    measure, identity = measure_with(lambda n: len(nx.path_graph(n))), tiny_model.identity()
    list(stored(tiny_model, store, measure, [3]))
    monkeypatch.setattr(f"{library}.__version__", "99.0.0")
    list(stored(tiny_model, store, measure, [3]))
    assert len(store.files()) == 2 and tiny_model.identity() == identity  # so a run can still be verified


@pytest.mark.slow
def test_keys_are_the_same_in_every_process():
    code = (
        "from searcheval.dags.measures.fitting import _train; from searcheval.model import measures, models, modes;"
        "from searcheval.store.fingerprint import fingerprint;"
        "print(measures.result_keys(models.load_model('control'), modes.free, [0]), fingerprint(_train))"
    )
    keys = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(keys) == 1


@pytest.mark.parametrize("library", ["numpy", "peft", "scipy", "sklearn", "tokenizers", "torch", "transformers"])
def test_a_version_is_the_same_before_its_library_is_imported(library, monkeypatch):
    stated = importlib.import_module(library).__version__
    assert library_version(library) == stated
    monkeypatch.delitem(sys.modules, library)
    assert library_version(library) == stated


@pytest.mark.slow
def test_an_adapters_keys_do_not_change_when_its_weights_are_loaded(tiny_folder, tmp_path):
    config = peft.LoraConfig(target_modules=["q_proj"])
    peft.get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_folder), config).save_pretrained(tmp_path)
    code = (
        "import sys; from searcheval.model import measures, models, modes; model = models.load_model(sys.argv[1]);"
        "keys = lambda: measures.result_keys(model, modes.free, [0]); print(*keys()); model.engine; print(*keys())"
    )
    before, after = subprocess.check_output([sys.executable, "-c", code, tmp_path]).split()
    assert before == after
