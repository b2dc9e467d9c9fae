"""The model layer against plain transformers, on tiny random models of each architecture and on two real ones."""

import numpy as np
import pytest
import torch
from tiny import ARCHITECTURES, WINDOW, make_network, make_tokenizer

from searcheval.errors import InputError
from searcheval.model.capture import Read, capture, keep
from searcheval.model.check import check_model
from searcheval.model.decoding import choose, likelihoods, write
from searcheval.model.engine.hooks import hooked
from searcheval.model.engine.kv_tree import Tree
from searcheval.model.engine.passes import plain_pass
from searcheval.model.engine.routes import Ask, Engine
from searcheval.model.models import load_model, wrap_model
from searcheval.model.programs import drive, observe
from searcheval.tasks.graphs import make_task
from searcheval.tasks.prompts import build_prompt

REAL = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
pytestmark = pytest.mark.filterwarnings("ignore:this model cannot share a cache")


@pytest.fixture(scope="module", params=[*ARCHITECTURES, *REAL])
def pair(request, tokenizer):
    """Our model, and the same weights in plain transformers."""
    if request.param in REAL:
        from transformers import AutoModelForCausalLM

        plain = AutoModelForCausalLM.from_pretrained(request.param, dtype=torch.float32, attn_implementation="eager")
        return load_model(request.param, device="cpu"), plain
    return wrap_model(make_network(request.param, tokenizer), tokenizer), make_network(request.param, tokenizer)


def contexts(model):
    """Prompts of different lengths with a common beginning, all longer than the sliding window."""
    found = [model.tokenizer.prompt(build_prompt(make_task("line", n, 2), shots=0)).tokens for n in (6, 3)]
    assert len(found[0].ids) > len(found[1].ids) > 2 * WINDOW
    return found


@torch.no_grad()
def plain_values(network, ids):
    """States and attention rows at the last token. The last state is taken before the final norm."""
    base, before_norm = network.base_model, []
    handle = (base.norm if hasattr(base, "norm") else base.ln_f).register_forward_pre_hook(
        lambda _, x: before_norm.append(x[0])
    )
    found = network(torch.tensor([ids]), output_hidden_states=True, output_attentions=True)
    handle.remove()
    states = torch.stack([*found.hidden_states[:-1], before_norm[0]])[:, 0, -1]
    return states.numpy(), torch.stack(found.attentions)[:, 0, :, -1].numpy()


def assert_close(found, expected):
    for layer, (a, b) in enumerate(zip(found, expected, strict=True)):
        assert np.abs(a - b).max() <= 1e-4 * np.abs(b).max(), f"layer {layer}"


def test_capture_after_decoding_matches_transformers_alone_and_in_a_batch(pair):
    model, plain = pair

    def program(context):
        tokens, _ = yield from write(model, context, budget=4)
        sequences = [tokens.ids, tokens.ids[:-2], (*context.ids[:-9], 7, 8), (*context.ids[:-9], 7, 9)]
        return sequences, (yield from observe(Read(sequences, attention=keep)))

    long, short = contexts(model)
    batch, (alone,) = drive(model, [program(long), program(short)]), drive(model, [program(short)])
    assert alone[0] == batch[1][0]
    for sequences, captured in [*batch, alone]:
        for index, ids in enumerate(sequences):
            states, attention = plain_values(plain, ids)
            assert_close(captured.states[:, index], states)
            assert_close(captured.attention[:, index, :, : len(ids)], attention)
            assert not captured.attention[:, index, :, len(ids) :].any()


def test_greedy_text_matches_generate(pair):
    model, plain = pair
    prompts = contexts(model)
    for context, (tokens, _) in zip(prompts, drive(model, [write(model, c, 24) for c in prompts]), strict=True):
        ids = torch.tensor([context.ids])
        expected = plain.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=24)[
            0
        ].tolist()
        assert list(tokens.ids) == (expected[:-1] if expected[-1] in model.stop_ids else expected)


def test_check_passes(pair):
    failed = [check.detail for check in check_model(pair[0]) if not check.passed]
    refusal = "TransformerLens can read the attention of GPTJForCausalLM but not edit it"
    assert failed == ([refusal] * 2 if pair[0].config.model_type == "gptj" else [])


def test_each_architecture_takes_the_fastest_pass_it_can(pair):
    model, plain = pair
    assert model.engine.route == {"gptj": "masked", "bloom": "plain"}.get(plain.config.model_type, "packed")


def test_check_fails_when_the_mask_loses_the_sliding_window(tokenizer, monkeypatch):
    model = wrap_model(make_network("gemma2", tokenizer), tokenizer)
    model.route = "packed"
    monkeypatch.setattr(
        "searcheval.model.engine.passes.layer_windows", lambda config: [None] * config.num_hidden_layers
    )
    failed = " ".join(check.name for check in check_model(model) if not check.passed)
    assert "decoding" in failed and "states" in failed and "attention" in failed


@pytest.mark.parametrize("route", ["masked", "plain"])
def test_the_passes_agree(tokenizer, route):
    network, read = make_network("gemma2", tokenizer), Read([tuple(range(5, 65)), (*range(5, 50), 9)], attention=keep)
    fast, slow = capture(Engine(network), read), capture(Engine(network, route), read)
    assert_close(fast.states, slow.states)
    assert_close(fast.attention, slow.attention)


def test_a_shared_beginning_is_computed_once(tiny_model):
    counted, first, second = [], Tree(), Tree()
    embedding = tiny_model.engine.network.get_input_embeddings()
    embedding.register_forward_hook(lambda _, inputs, output: counted.append(inputs[0].numel()))
    shared = tuple(range(5, 105))
    tiny_model.engine.answer([(first, Ask((*shared, 7))), (first, Ask((*shared, 8))), (second, Ask((*shared, 9, 9)))])
    assert sum(counted) == 100 + 2 + 2


def test_likelihoods_and_choice_match_whole_sequences(tiny_model):
    context, options = tiny_model.tokenizer.encode("Next:"), [" Room 1\n", " Room 10\n", " Node Q\n", " Zoë,"]
    scores, (index, chosen) = drive(tiny_model, [f(tiny_model, context, options) for f in (likelihoods, choose)])
    sequences = [tiny_model.tokenizer.encode(context.text + option).ids for option in options]
    with torch.no_grad():
        logs = [tiny_model.engine.reference(torch.tensor([ids])).logits[0].log_softmax(-1) for ids in sequences]
    steps = [
        [float(log[i - 1, ids[i]]) for i in range(len(context.ids), len(ids))]
        for log, ids in zip(logs, sequences, strict=True)
    ]
    assert scores == pytest.approx([sum(row) for row in steps], rel=1e-4)
    rounded = [np.round(row, 4).tolist() for row in steps]
    assert index == rounded.index(max(rounded))  # greedy: the best first token, then the best second
    assert chosen.ids == sequences[index]


def test_an_option_that_begins_another_is_refused(tiny_model):
    with pytest.raises(InputError, match="cannot tell"):
        drive(tiny_model, [choose(tiny_model, tiny_model.tokenizer.encode("Next:"), [" Room", " Room 1"])])


def test_sampling_is_seeded_by_trial(tiny_model):
    context = tiny_model.tokenizer.encode("Step 1")

    def sample(*seeds):
        return [
            t.ids
            for t, _ in drive(tiny_model, [write(tiny_model, context, 12, temperature=1.0, seed=s) for s in seeds])
        ]

    assert sample(1, 2, 3)[1] == sample(2)[0] != sample(1)[0]


def test_a_hook_that_never_fires_is_an_error(tiny_model):
    bridge = tiny_model.engine.bridge
    with pytest.raises(RuntimeError, match="never fired"), hooked(bridge, {"blocks.0.hook_out": lambda x: None}):
        plain_pass(tiny_model.engine.reference, (5, 6))


def test_no_hook_is_left_after_an_exception(tiny_model):
    bridge, calls = tiny_model.engine.bridge, []

    def fail(states):
        calls.append("inner")
        raise ZeroDivisionError

    with hooked(bridge, {"blocks.0.hook_in": lambda x: calls.append("outer")}):
        with pytest.raises(ZeroDivisionError):
            capture(tiny_model.engine, Read([(5, 6)], states=fail))
        calls.clear()
        plain_pass(bridge.original_model, (5, 6))
        assert calls == ["outer"]
    plain_pass(bridge.original_model, (5, 6))
    assert calls == ["outer"]


def test_zeroing_one_query_head_changes_only_that_head(tiny_model):
    bridge, seen = tiny_model.engine.bridge, []
    assert tiny_model.config.num_key_value_heads < tiny_model.config.num_attention_heads
    for scale in (torch.ones(4), torch.tensor([1.0, 0, 1, 1])):
        hooks = {
            "blocks.0.attn.hook_pattern": lambda pattern, scale=scale: pattern * scale[:, None, None],
            "blocks.0.attn.hook_z": lambda z: seen.append(z.reshape(3, 4, -1).clone()),
        }
        with hooked(bridge, hooks):
            plain_pass(bridge.original_model, (5, 6, 7))
    assert (seen[0] != seen[1]).any(dim=(0, 2)).tolist() == [False, True, False, False]


def test_reducers_get_float32_with_no_autograd_graph(tokenizer):
    model, seen = wrap_model(make_network("llama", tokenizer).to(torch.bfloat16), tokenizer), set()

    def note(values):
        seen.add((values.dtype, values.requires_grad))
        return values

    capture(model.engine, Read([(5, 6, 7)], states=note, attention=note))
    assert seen == {(torch.float32, False)}
    assert model.describe()["dtype"] == "bfloat16"


def test_a_loaded_model_is_left_as_it_was():
    tokenizer = make_tokenizer("pieces")
    network = make_network("phi3", tokenizer).train()
    before = repr(network), {name: tensor.clone() for name, tensor in network.state_dict().items()}
    assert all(check.passed for check in check_model(wrap_model(network, tokenizer)))
    assert repr(network) == before[0] and network.training and network.config._attn_implementation == "eager"
    torch.testing.assert_close(network.state_dict(), before[1], rtol=0, atol=0)
