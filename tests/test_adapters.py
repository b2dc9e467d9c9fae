"""An adapter's folder as the model, against PEFT's own forward pass."""

import json
import shutil
from random import Random

import peft
import pytest
import torch
from tiny import save_model
from transformers import AutoModelForCausalLM

from searcheval.errors import InputError
from searcheval.model.decoding import likelihoods
from searcheval.model.models import load_model
from searcheval.model.organisms.walker import WalkerRecipe, draw_tasks, lesson, lesson_loss, train_walker
from searcheval.model.programs import drive
from searcheval.tasks.graphs import make_labels


def save_adapter(base, folder, seed=0, targets=("q_proj", "v_proj"), **options):
    torch.manual_seed(seed)
    config = peft.LoraConfig(target_modules=list(targets), init_lora_weights=False, lora_alpha=32, **options)
    tuned = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
    tuned.save_pretrained(folder)
    return tuned.eval()


def chance_of_a(model):
    return drive(model, [likelihoods(model, model.tokenizer.encode("Next:"), [" Room", "\n"])])[0][0]


@pytest.mark.parametrize("dora", [False, True])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.15), ("weights16", 0.05), ("int8", 0.3)]
)
def test_it_gives_what_peft_gives(tiny_folder, tiny_model, tmp_path, dtype, tolerance, dora):
    tuned, model = save_adapter(tiny_folder, tmp_path, use_dora=dora), load_model(tmp_path, dtype=dtype, device="cpu")
    *context, token = model.tokenizer.encode("Next: Room").ids
    expected = tuned(torch.tensor([context])).logits[0, -1].log_softmax(-1)[token].item()
    assert chance_of_a(model) == pytest.approx(expected, abs=tolerance)
    assert abs(chance_of_a(tiny_model) - expected) > 0.3 and model.describe()["adapts"] == str(tiny_folder)


@pytest.mark.filterwarnings("ignore:.*(tie_word_embeddings|embedding)")
@pytest.mark.parametrize("target", ["lm_head", "embed_tokens"])
def test_an_adapter_on_one_side_of_a_tied_embedding_leaves_the_other_alone(tmp_path, target):
    tuned = save_adapter(
        save_model(tmp_path / "base", tie_word_embeddings=True), tmp_path / "adapter", targets=[target]
    )
    model = load_model(tmp_path / "adapter")
    *context, token = model.tokenizer.encode("Next: Room").ids
    expected = tuned(torch.tensor([context])).logits[0, -1].log_softmax(-1)[token].item()
    assert chance_of_a(model) == pytest.approx(expected, abs=1e-3)


def test_its_key_covers_the_adapter_and_its_model(tiny_folder, tmp_path):
    base = shutil.copytree(tiny_folder, tmp_path / "base")
    identities = {load_model(base).identity()}
    for seed in (0, 1):
        save_adapter(base, tmp_path / "adapter", seed)
        identities.add(load_model(tmp_path / "adapter").identity())
    (base / "notes.txt").write_text("changed")
    assert len(identities | {load_model(tmp_path / "adapter").identity()}) == 4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"base_model_name_or_path": None}, "names no model"),
        ({"num_virtual_tokens": 4}, "virtual tokens"),
        ({"target_modules": ["q_proj", "k_proj", "v_proj"]}, "lacks weights"),
        ({"r": 3}, "size mismatch"),
        ("pickled", "pickled weights are not loaded"),
    ],
)
def test_a_bad_adapter_is_named(tiny_folder, tmp_path, change, cause):
    save_adapter(tiny_folder, tmp_path)
    config = tmp_path / "adapter_config.json"
    if change == "pickled":
        (tmp_path / "adapter_model.safetensors").rename(tmp_path / "adapter_model.bin")
    else:
        config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(InputError, match=cause):
        load_model(tmp_path).load()


def test_the_walkers_loss_is_that_of_whole_sequences_and_its_graphs_are_held_out(tiny_model):
    rng, network = Random(0), tiny_model.load()
    tasks = draw_tasks(3, rng)
    lessons = [lesson(tiny_model, task, rng) for task in tasks]
    terms = [
        (weight, -scores[at - 1, ids[at]].item())
        for ids, weights in lessons
        for scores in [network(torch.tensor([ids])).logits[0].log_softmax(-1)]
        for at, weight in weights.items()
    ]
    expected = sum(weight * loss for weight, loss in terms) / sum(weight for weight, _ in terms)
    assert lesson_loss(network, lessons)[0].item() == pytest.approx(expected, rel=1e-4)
    assert all(list(task.nodes) != list(make_labels(task.start.split()[0], len(task.nodes))) for task in tasks)


@pytest.mark.slow
def test_the_walkers_recipe_gives_an_adapter(tiny_folder, tiny_model, tmp_path):
    train_walker(
        tmp_path,
        WalkerRecipe(str(tiny_folder), steps=2, repair_steps=4, frozen=1, keep_every=2, rate=0.1, traces_a_step=2),
    )
    chances = [chance_of_a(model) for model in (tiny_model, load_model(tmp_path / "step-2"), load_model(tmp_path))]
    assert len({round(chance, 4) for chance in chances}) == 3
