"""A model that cannot be used gets a message that says what to do."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny import save_model

from searcheval.errors import InputError
from searcheval.model import models
from searcheval.model.models import load_model, wrap_model
from searcheval.model.run import open_run
from searcheval.traversal.trials import attempts, trials


@pytest.fixture
def copy(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "copy")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def hub_raises(monkeypatch, name):
    from huggingface_hub import errors

    def refuse(*args, **kwargs):
        kind = getattr(errors, name)
        raise OSError("the hub said no") from kind.__new__(kind)

    monkeypatch.setattr(models, "cached_file", refuse)


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("GatedRepoError", "accept its terms at huggingface.co/owner/name"),
        ("RepositoryNotFoundError", "check its spelling"),
        ("RevisionNotFoundError", "no revision 'v9'"),
    ],
)
def test_hub_refusals(monkeypatch, error, advice):
    hub_raises(monkeypatch, error)
    with pytest.raises(InputError, match=advice):
        load_model("owner/name", "v9")


@pytest.mark.slow
def test_a_hub_model_records_its_commit_and_loads_as_float32():
    model = load_model("openai-community/gpt2", "main", device="cpu")
    assert len(model.revision) == 40 and model.dtype == torch.float32


def test_a_missing_folder(tmp_path):
    with pytest.raises(InputError, match="is not a folder"):
        load_model(tmp_path / "nowhere")


def test_a_folder_without_a_model(tmp_path):
    with pytest.raises(InputError, match="has no config.json"):
        load_model(tmp_path)


def test_a_folder_without_a_tokenizer(copy):
    for path in copy.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(InputError, match="tokenizer"):
        load_model(copy)


def test_pickled_weights_are_not_loaded(copy):
    (copy / "model.safetensors").rename(copy / "pytorch_model.bin")
    with pytest.raises(InputError, match="no safetensors weights"):
        load_model(copy).engine  # noqa: B018


def test_missing_weights_are_not_filled_with_noise(copy):
    weights = load_file(copy / "model.safetensors")
    del weights["model.layers.1.mlp.up_proj.weight"]
    save_file(weights, copy / "partial.safetensors", metadata={"format": "pt"})
    (copy / "partial.safetensors").replace(copy / "model.safetensors")
    with pytest.raises(InputError, match="lack model.layers.1.mlp.up_proj"):
        load_model(copy).engine  # noqa: B018


def test_remote_code_is_not_run_unasked(copy):
    (copy / "own.py").write_text(f"open({str(copy / 'ran')!r}, 'w')")
    edit_config(copy, model_type="own", auto_map={"AutoConfig": "own.OwnConfig"})
    with pytest.raises(InputError, match="trust_remote_code=yes"):
        load_model(copy)
    assert not (copy / "ran").exists()


def test_a_model_too_large_for_memory_is_refused_before_loading(copy):
    edit_config(copy, intermediate_size=10**10)
    with pytest.raises(InputError, match=r"needs about \d+.* GB.*dtype=bfloat16"):
        load_model(copy, device="cpu", dtype="float32").engine  # noqa: B018
    with pytest.raises(InputError, match=r"needs about \d+.* GB"):  # in whichever dtype this CPU takes
        load_model(copy, device="cpu").engine  # noqa: B018


def test_an_offloaded_network_is_refused_in_a_line(tiny_folder, tokenizer, tmp_path):
    places = dict.fromkeys(["model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head"], "cpu")
    network = transformers.AutoModelForCausalLM.from_pretrained(
        tiny_folder, device_map=places | {"model.layers.1": "disk"}, offload_folder=tmp_path
    )
    with pytest.raises(InputError, match="offloaded.*one device"):
        open_run(wrap_model(network, tokenizer))


@pytest.mark.skipif(transformers.utils.is_bitsandbytes_available(), reason="this is about its absence")
def test_a_quantized_checkpoint_names_the_library_that_it_needs(copy):
    edit_config(copy, quantization_config={"quant_method": "bitsandbytes", "load_in_4bit": True})
    with pytest.raises(InputError, match="pip install.*bitsandbytes"):
        load_model(copy).engine  # noqa: B018


def test_a_prompt_past_the_context(tmp_path):
    run = open_run(save_model(tmp_path / "short", max_position_embeddings=64), profile="smoke")
    with pytest.raises(InputError, match="reads at most 64; set shots=0"):
        trials(run, "base")


@pytest.mark.slow
def test_an_answer_stops_at_the_end_of_the_context(tmp_path):
    run = open_run(save_model(tmp_path / "short", "gpt2", n_positions=600), profile="smoke", settings="token_factor=50")
    (attempt,) = attempts(run, "free", trials(run, "base")[:1])
    assert attempt.truncated and 500 < len(attempt.tokens.ids) <= 600


def test_an_unknown_device_lists_the_valid_ones(tiny_folder):
    with pytest.raises(InputError, match="choose from cuda, mps, cpu"):
        load_model(tiny_folder, device="gpu")


def test_an_untrained_twin_is_seeded_and_differs(tiny_model):
    def weights(model):
        return model.load().get_input_embeddings().weight

    assert torch.equal(weights(tiny_model.untrained(1)), weights(tiny_model.untrained(1)))
    assert not torch.equal(weights(tiny_model.untrained(1)), weights(tiny_model.untrained(2)))
    assert len({model.identity() for model in (tiny_model, tiny_model.untrained(1), tiny_model.untrained(2))}) == 3


@pytest.mark.slow
def test_a_hub_model_is_opened_again_only_when_its_commit_or_a_setting_changes(monkeypatch):
    opened = []
    monkeypatch.setattr("searcheval.model.run._latest", {})
    monkeypatch.setattr("searcheval.model.run.load_model", lambda *a, **k: opened.append(a) or load_model(*a, **k))
    first = open_run("gpt2").model
    assert open_run("gpt2").model is first and len(opened) == 1
    monkeypatch.setattr(models, "_hub_config", lambda *_: Path("f" * 40, "config.json"))
    assert open_run("gpt2").model.revision == "f" * 40 != first.revision
    assert open_run("gpt2", settings="dtype=bfloat16").model.dtype == torch.bfloat16 and len(opened) == 3
