"""Laid-out products, fused blocks and strided attention, against float64 and plain transformers."""

import weakref

import numpy as np
import pytest
import torch
from tiny import ARCHITECTURES, WINDOW, make_network

from searcheval.model.capture import Read, capture
from searcheval.model.engine.kv_tree import Tree
from searcheval.model.engine.packed_linear import laid_out, lossless_scale
from searcheval.model.engine.routes import Ask, Engine
from searcheval.model.models import wrap_model
from searcheval.model.weights import can_pack, pack_linears

pytestmark = pytest.mark.skipif(not can_pack(torch.device("cpu"), torch.float32, 1), reason="needs an x86 CPU")


def weights(kind, spread, seed=0):
    return (spread * torch.randn(48, 80, generator=torch.Generator().manual_seed(seed))).to(kind).float()


@pytest.mark.parametrize("kind", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("spread", [1e-9, 1e-4, 0.02, 50.0])
def test_a_product_with_the_identity_gives_back_every_weight_bit_for_bit(kind, spread):
    weight = weights(kind, spread)
    weight[0, :4] *= 2.0**-12
    product = laid_out(weight)
    assert product(torch.eye(80)).T.equal(weight)
    assert product(torch.eye(80).repeat(3, 1))[-80:].T.equal(weight)


@pytest.mark.parametrize("rows", [0, 1, 7, 96, 97, 300])
def test_a_product_is_as_exact_as_float32(rows):
    weight, bias, states = weights(torch.bfloat16, 0.1), torch.randn(48), 1e5 * torch.randn(1, rows, 80)
    exact = states.double() @ weight.double().T + bias
    torch.testing.assert_close(laid_out(weight, bias)(states).double(), exact, rtol=0, atol=0.2)  # of about 1e5


def test_one_weight_that_float16_would_round_rules_a_matrix_out():
    weight = weights(torch.bfloat16, 0.1)
    assert lossless_scale(weight)
    for misfit in (0.1, 2.0**-60, 2.0**20, float("nan")):
        weight[5, 5] = misfit
        assert lossless_scale(weight) is None


def test_layers_that_share_a_weight_keep_their_own_biases():
    network, states = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Linear(256, 256)), torch.randn(3, 256)
    network[1].weight = network[0].weight
    with torch.no_grad():
        expected = network(states)
        pack_linears(network, {})
        torch.testing.assert_close(network(states), expected)


YARN = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 1e4, "original_max_position_embeddings": 512}
SLIDING = {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1}
FAMILIES = {
    "plain": ("llama", {}),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "wide heads, one to a key": ("llama", {"head_dim": 16, "num_key_value_heads": 4}),
    "scaled rotation": ("llama", {"rope_parameters": YARN}),
    "mistral": ("mistral", {"sliding_window": WINDOW}),
    "qwen2": ("qwen2", SLIDING),
}


@pytest.fixture
def build(tokenizer, monkeypatch):
    def build(kind="llama", **changes):
        monkeypatch.setitem(ARCHITECTURES, kind, ARCHITECTURES["llama"])
        network = make_network(kind, tokenizer, **changes)
        for weight in network.parameters():  # biases start at 0 and norms at 1, which would hide a slip
            weight.data = (weight.data + 0.1 * torch.randn_like(weight)).bfloat16().float()
        return network

    return build


def assert_matches(engine, network):
    """A long context, then forks of it, then one more token: many rows, strides, and few rows."""
    ids = tuple(np.random.default_rng(0).integers(5, 400, 330).tolist())
    tree = Tree()
    for sequences in ([ids[:150]], [ids[:290], ids[:40] + ids[200:], ids[:149] + (7,)], [ids[:291]]):
        for sequence, found in zip(sequences, engine.answer([(tree, Ask(s)) for s in sequences]), strict=True):
            with torch.no_grad():
                expected = network(torch.tensor([sequence])).logits[0, -1].log_softmax(-1)
            torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", FAMILIES)
def test_fused_blocks_match_transformers(build, name):
    kind, changes = FAMILIES[name]
    network = build(kind, **changes)
    engine = Engine(network)
    assert engine.fused and engine.route == "packed"
    assert_matches(engine, network)


def test_a_state_that_a_hook_holds_is_not_overwritten_by_the_next_block(build):
    network, held = build(), []
    engine, ids = Engine(network), tuple(range(5, 25))
    engine.network.model.layers[0].register_forward_hook(lambda _, __, output: held.append(output))
    capture(engine, Read([ids]))
    with torch.no_grad():
        expected = network(torch.tensor([ids]), output_hidden_states=True).hidden_states[1]
    torch.testing.assert_close(held[0], expected, rtol=0, atol=1e-4)


class Doubled(torch.nn.Linear):
    def forward(self, input):
        return 2 * super().forward(input)


@pytest.mark.parametrize("change", ["hook", "adapter", "method", "activation"])
def test_a_block_that_the_user_changed_is_left_as_it_is(build, change):
    network = build(hidden_act="gelu" if change == "activation" else "silu")
    mlp = network.model.layers[1].mlp
    if change == "hook":
        mlp.register_forward_hook(lambda _, __, output: 2 * output)
    elif change == "adapter":
        mlp.up_proj.__class__ = Doubled
    elif change == "method":
        mlp.act_fn.forward = torch.tanh
    engine = Engine(network)
    assert not engine.fused and engine.route == "packed"
    assert_matches(engine, network)


def test_unloading_frees_the_fused_weights_without_waiting_for_the_collector(tokenizer):
    model = wrap_model(make_network("llama", tokenizer), tokenizer)
    assert model.engine.fused
    capture(model.engine, Read([(5, 6, 7)]))
    products = weakref.ref(model.engine.network.model.layers[0].forward)
    model.unload()
    assert products() is None
