"""The control model's tokenizer, its held-out split and its resumable training."""

import json
import re
from dataclasses import replace
from importlib.resources import files
from itertools import product
from pathlib import Path
from random import Random

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from searcheval.errors import InputError
from searcheval.model.organisms import control_network, control_scores, control_steps, training
from searcheval.model.organisms.control_data import Size, draw_example, example_text, graph_key, make_tokenizer
from searcheval.model.organisms.habit_scores import rung_report
from searcheval.store.organisms import ORGANISMS, shipped_folder
from searcheval.tasks.graphs import FAMILIES, NOUNS, make_task
from searcheval.tasks.planner import optimal_paths
from searcheval.tasks.prompts import PHRASINGS, build_prompt, join, write_scratchpad

SHIPPED = Path(str(files("searcheval.model") / "control"))
TINY = control_network.Recipe(
    steps=4, layers=1, width=32, batch_tokens=100, evaluate_every=2, dev_tasks=1, test_tasks=1
)


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(SHIPPED)


@pytest.mark.parametrize(("noun", "phrasing", "shots"), list(product(NOUNS, range(len(PHRASINGS)), (0, 1))))
def test_real_text_round_trips_with_right_offsets_and_prefixes(tokenizer, noun, phrasing, shots):
    task = make_task("tree", 20, 9, noun=noun)
    prompt = build_prompt(task, phrasing, shots)
    whole = join([prompt, write_scratchpad(task, optimal_paths(task)[0])], "\n")
    encoded = tokenizer(whole.text, return_offsets_mapping=True)
    ids, offsets = encoded.input_ids, encoded.offset_mapping

    assert ids == make_tokenizer().encode(whole.text)
    assert tokenizer.unk_token_id not in ids
    assert ids[0] == tokenizer.bos_token_id and tokenizer.decode(ids[1:]) == whole.text
    assert [whole.text[start:end] for start, end in offsets[1:]] == tokenizer.convert_ids_to_tokens(ids[1:])
    for mention in whole.mentions:
        assert tokenizer.decode([ids[encoded.char_to_token(mention.start)]]).strip() == mention.node

    marks = re.compile(r"(Current|Visited|Frontier|Next):|,|(?<=[0-9A-Z])\n(?!Current)").finditer(whole.text)
    cuts = [mark.end() for mark in marks] + [mention.end for mention in whole.mentions]
    for cut in [len(prompt.text), *(cut for cut in cuts if cut > len(prompt.text))]:
        prefix = tokenizer.encode(whole.text[:cut])
        assert prefix == ids[: len(prefix)]


@pytest.mark.parametrize("text", ["Room 21", "Room 100", "Node AB", "Paris"])
def test_an_unknown_label_is_not_read_as_a_known_one(tokenizer, text):
    ids = tokenizer.encode(text, add_special_tokens=False)
    assert len(ids) == len(text) and tokenizer.decode(ids) == text


def test_examples_are_real_prompts_with_correct_scratchpads():
    rng = Random(0)
    for topology, _ in product(FAMILIES, range(30)):
        example = draw_example(Size(topology, 10, 4), rng)
        prompt = build_prompt(example.task, example.phrasing, example.shots)
        assert example.path in optimal_paths(example.task)
        assert example_text(example) == prompt.text + "\n" + write_scratchpad(example.task, example.path).text


@pytest.mark.parametrize("topology", ["line", "tree"])
def test_held_out_graphs_never_appear_in_training(topology):
    rng = Random(0)
    trained = {graph_key(draw_example(Size(topology, 5, 3), rng).task) for _ in range(3000)}
    dev, test = (
        set(map(graph_key, control_scores.held_out_tasks(split, topology, 5, 15))) for split in ("dev", "test")
    )
    assert not (trained & dev or trained & test or dev & test)


def test_the_quick_forward_pass_is_the_saved_model():
    recipe = replace(TINY, layers=2)
    student = control_network.make_student(recipe)
    tokens = control_steps.draw_batch(Size("tree", 7, 3), recipe, Random(0)).tokens
    expected = control_network.plain_copy(student, recipe)(tokens).logits
    torch.testing.assert_close(control_network.quick_logits(student, tokens), expected)


@pytest.mark.slow
def test_a_killed_and_resumed_training_equals_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "TEST_SIZES", {("line", 5): (3, 3)})
    unbroken = training.train(tmp_path / "unbroken", TINY)
    train_step, taken = control_steps.train_step, []

    def killed_once(student, optimizers, recipe, step):
        taken.append(step)
        if taken == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return train_step(student, optimizers, recipe, step)

    monkeypatch.setattr(training, "train_step", killed_once)
    with pytest.raises(KeyboardInterrupt):
        training.train(tmp_path / "resumed", TINY)
    resumed = training.train(tmp_path / "resumed", TINY)

    assert taken == [0, 1, 2, 3, 2, 3]
    assert (resumed / "model.safetensors").read_bytes() == (unbroken / "model.safetensors").read_bytes()
    first, second = (json.loads((folder / "card.json").read_text()) for folder in (unbroken, resumed))
    assert (first["curve"], first["test"]) == (second["curve"], second["test"])
    with pytest.raises(InputError, match="holds a training with seed 0"):
        training.train(resumed, replace(TINY, seed=1))


def test_a_damaged_checkpoint_is_refused(tmp_path):
    (tmp_path / "checkpoint.safetensors").write_text("not tensors")
    with pytest.raises(InputError, match="not a readable checkpoint"):
        training.train(tmp_path, TINY)


@pytest.mark.slow
def test_the_shipped_model_has_the_default_recipe_and_can_search():
    card = json.loads((SHIPPED / "card.json").read_text())
    assert (
        vars(control_network.Recipe()).items()
        <= ({"habit": "", "parent": "", "frozen": 0, "drill": 0} | card["recipe"]).items()
    )
    assert (SHIPPED / "model.safetensors").stat().st_size <= 10**7
    tasks = [task for family in ("line", "tree") for task in control_scores.held_out_tasks("dev", family, 7, 25)]
    assert (
        control_scores.share_right(control_scores.evaluate(AutoModelForCausalLM.from_pretrained(SHIPPED), tasks)) >= 0.9
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ORGANISMS[1:])
def test_a_shipped_organism_has_its_recipe_and_by_plain_decoding_its_habit(name):
    folder = shipped_folder(name)
    assert vars(training.RECIPES[name]).items() <= json.loads((folder / "card.json").read_text())["recipe"].items()
    assert rung_report(AutoModelForCausalLM.from_pretrained(folder), name, 4, 20)["as_taught"] >= 0.8


@pytest.mark.slow
def test_a_defect_is_tuned_from_its_parent_and_keeps_its_frozen_layers(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "TEST_RUNGS", ())
    training.train(tmp_path, replace(training.RECIPES["control-drifts"], steps=2, dev_tasks=1))
    tuned, parent = (
        AutoModelForCausalLM.from_pretrained(f).model for f in (tmp_path, shipped_folder("control-healthy"))
    )
    same = [a.mlp.up_proj.weight.equal(b.mlp.up_proj.weight) for a, b in zip(tuned.layers, parent.layers, strict=True)]
    assert same == [True] * 4 + [False] * 2
