"""Each edit against a version written by hand on plain transformers."""

from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
import torch
from tiny import WINDOW, make_network
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache
from transformers.masking_utils import eager_mask

from searcheval.errors import InputError
from searcheval.model.capture import Read, keep
from searcheval.model.decoding import write
from searcheval.model.edits import (
    Edit,
    ablate_heads,
    add_vector,
    floor_attention,
    onward,
    replace_attention,
    replace_state,
)
from searcheval.model.engine.kv_tree import Tree
from searcheval.model.engine.routes import Ask
from searcheval.model.measures import stored
from searcheval.model.models import wrap_model
from searcheval.model.programs import drive, edited, observe, together
from searcheval.store.results import Store

pytestmark = pytest.mark.filterwarnings("ignore:this model cannot share a cache")
RANDOM = np.random.default_rng(0)
IDS = tuple(RANDOM.integers(5, 400, 90).tolist())
FROM = 84
VECTOR, DONOR = torch.tensor(RANDOM.normal(size=32)).float(), torch.tensor(RANDOM.random((4, 80))).float()
KEYS = [3, 70, 71, 88]


def by_hand(module, query, key, value, mask, scaling=None, softcap=None, **_):
    """Textbook attention, with a place to change the rows."""
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query @ key.mT * (scaling or query.shape[-1] ** -0.5)
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    rows = (scores + mask).softmax(-1)
    for index, position in enumerate(range(module.done, module.done + query.shape[2])):
        if position >= FROM and module.change:
            first = module.done + query.shape[2] - key.shape[2]  # a sliding cache has dropped the keys before it
            module.change(rows[0, :, index], mask[0, 0, index] == 0, torch.arange(key.shape[2]) + first)
    return (rows @ value).transpose(1, 2), rows


AttentionInterface.register("by_hand", by_hand)
AttentionMaskInterface.register("by_hand", eager_mask)


def share(rows, seen, positions):
    keys = seen & (positions < 80)
    donor = DONOR[:, positions[keys]]
    rows[:, keys] = rows[:, keys].sum(1, keepdim=True) * donor / donor.sum(1, keepdim=True)


def floor(rows, seen, positions):
    keys = seen & torch.isin(positions, torch.tensor(KEYS))
    for row in rows:
        if (mass := row[keys].sum().item()) < 0.5:
            row[keys] *= 0.5 / mass
            row[~keys] *= 0.5 / (1 - mass)


class Plain:
    """Plain transformers, with the edit `name` in block 0 from position FROM on."""

    def __init__(self, kind, tokenizer):
        self.network = make_network(kind, tokenizer)
        self.network.config._attn_implementation = "by_hand"
        base = self.network.base_model
        self.blocks = base.h if kind == "gpt2" else base.layers
        self.attentions = [block.attn if kind == "gpt2" else block.self_attn for block in self.blocks]
        self.mixer = self.attentions[0].c_proj if kind == "gpt2" else self.attentions[0].o_proj

    @contextmanager
    def under(self, name):
        def state(_, __, output):
            late = (output[0] if isinstance(output, tuple) else output)[:, max(FROM - self.attentions[0].done, 0) :]
            late[:] = VECTOR if name == "replace" else late + 1.5 * VECTOR

        def heads(_, inputs):
            outputs = inputs[0].clone()
            outputs.unflatten(-1, (4, -1))[:, max(FROM - self.attentions[0].done, 0) :, 1] = 0.3 * (name == "mean")
            return outputs

        self.attentions[0].change, self.attentions[1].change = {"share": share, "floor": floor}.get(name), None
        with ExitStack() as stack:
            if name in ("add", "replace"):
                stack.enter_context(self.blocks[0].register_forward_hook(state))
            if name in ("zero", "mean"):
                stack.enter_context(self.mixer.register_forward_pre_hook(heads))
            yield

    @torch.no_grad()
    def scores(self, name, ids, cached=False):
        cache, done = DynamicCache(config=self.network.config), 0
        with self.under(name):
            for stop in range(FROM - 2, len(ids) + 1) if cached else [len(ids)]:
                for attention in self.attentions:
                    attention.done = done
                logits, done = self.network(torch.tensor([ids[done:stop]]), past_key_values=cache).logits, stop
        return logits[0, -1].log_softmax(-1)


def all_edits(model):
    at, dim = onward(FROM), getattr(model.config, "head_dim", None) or 8
    return {
        "add": add_vector(1, VECTOR, at, 1.5),
        "replace": replace_state(1, VECTOR, at),
        "zero": ablate_heads(0, [1], at),
        "mean": ablate_heads(0, [1], at, torch.full((4, dim), 0.3)),
        "share": replace_attention(0, DONOR, at),
        "floor": floor_attention(0, KEYS, 0.5, at),
    }


@pytest.fixture(scope="module", params=["llama", "phi3", "gemma", "gemma2", "qwen3", "gpt2"])
def pair(request, tokenizer):
    return wrap_model(make_network(request.param, tokenizer), tokenizer), Plain(request.param, tokenizer)


@pytest.fixture(scope="module")
def llama(tokenizer):
    return wrap_model(make_network("llama", tokenizer), tokenizer)


def ask(ids):
    (scores,) = yield [Ask(ids)]
    return scores


def token_by_token(ids):
    for stop in range(FROM - 2, len(ids)):
        yield [Ask(ids[:stop])]
    return (yield from ask(ids))


def close(found, expected):
    return (found - expected).abs().max() < 2e-4


@pytest.mark.slow
def test_each_edit_matches_transformers_in_one_batch_with_and_without_the_cache(pair):
    model, plain = pair
    edits = all_edits(model)
    programs = [together([edited(read(IDS), e) for e in [*edits.values(), ()]]) for read in (ask, token_by_token)]
    at_once, stepwise = drive(model, programs)
    for name, one, other in zip([*edits, None], at_once, stepwise, strict=True):
        expected = plain.scores(name, IDS)
        assert close(plain.scores(name, IDS, cached=True), expected), name
        assert close(one, expected) and close(other, expected), name
        if name:
            assert not close(expected, at_once[-1]), name
            with torch.inference_mode():
                assert close(model.engine.whole_pass(IDS, (edits[name],)).log_softmax(-1), expected), name


@pytest.mark.slow
def test_edited_decoding_writes_what_transformers_would(pair):
    model, plain = pair
    context = model.tokenizer.append_ids(model.tokenizer.encode(""), IDS[1:FROM])
    edits = all_edits(model)
    found = drive(model, [edited(write(model, context, 6), edit) for edit in edits.values()])
    for name, (tokens, _) in zip(edits, found, strict=True):
        for stop in range(len(context.ids), len(tokens.ids)):
            assert plain.scores(name, tokens.ids[:stop]).argmax() == tokens.ids[stop], name


def test_no_strength_and_a_self_patch_change_nothing(pair):
    model, at = pair[0], range(FROM, len(IDS))
    (own,) = drive(model, [observe(Read([IDS[: p + 1] for p in at], attention=keep))])
    idle = [edit.scaled(0) for edit in all_edits(model).values()]
    patches = [replace_state(1, own.states[1], at), replace_attention(0, own.attention[0], at)]
    before, *after = drive(model, [edited(ask(IDS), edit) for edit in [(), *idle, *patches]])
    assert all(close(scores, before) for scores in after)


def test_patched_rows_sum_to_one_and_keep_to_what_their_token_sees(pair):
    model = pair[0]
    forks = [IDS[: FROM + 1], IDS, (*IDS[:FROM], 7, 8)]
    greedy = Edit("attention", 0, onward(FROM), lambda rows, spot: torch.ones_like(rows))
    for edit in (greedy, replace_attention(0, np.ones(200), onward(FROM))):
        (found,) = drive(model, [edited(observe(Read(forks, attention=keep)), edit)])
        for rows, ids in zip(found.attention[0], forks, strict=True):
            seen = WINDOW if model.config.model_type in ("phi3", "gemma2") else len(ids)
            assert np.allclose(rows[:, len(ids) - seen : len(ids)], 1 / seen) and np.allclose(rows.sum(1), 1)


def test_ablating_a_head_changes_that_head_alone(pair):
    read = Read([IDS], states=None, heads=keep)
    before, after = drive(pair[0], [observe(read), edited(observe(read), ablate_heads(0, [2], onward(0)))])
    assert before.heads[0, 0, 2].any() and not after.heads[0, 0, 2].any()
    assert np.allclose(np.delete(after.heads[0, 0], 2, 0), np.delete(before.heads[0, 0], 2, 0), atol=1e-5)


@pytest.mark.parametrize("kind", ["gptj", "bloom"])
def test_on_the_slower_routes_an_edit_works_or_is_refused(kind, tokenizer):
    model = wrap_model(make_network(kind, tokenizer), tokenizer)
    (before,) = drive(model, [ask(IDS)])
    for name, edit in all_edits(model).items():
        if (kind, edit.site) == ("gptj", "attention"):  # its hook fires after the rows were used
            with pytest.raises(InputError, match="not edit it"):
                drive(model, [edited(ask(IDS), edit)])
            continue
        idle, real, stepwise = drive(
            model, [edited(ask(IDS), edit.scaled(0)), edited(ask(IDS), edit), edited(token_by_token(IDS), edit)]
        )
        assert close(idle, before) and close(real, stepwise) and not close(real, before), name


def test_each_row_has_its_own_target_and_edits_act_in_order(llama):
    put, add = replace_state(1, VECTOR.flip(0), [86]), add_vector(1, VECTOR, [86, 88])
    cases = [(IDS, [put, add]), (IDS, [add, put]), (IDS[:88], [add]), (IDS, [add_vector(0, VECTOR, [5])]), (IDS, [])]
    (batch,) = drive(llama, [together([edited(ask(ids), edits) for ids, edits in cases])])
    for (ids, edits), found in zip(cases, batch, strict=True):
        assert close(found, drive(llama, [edited(ask(ids), edits)])[0])
    twice = [replace_state(1, VECTOR.flip(0) + VECTOR, [86]), add_vector(1, VECTOR, [88])]
    assert close(batch[0], drive(llama, [edited(ask(IDS), twice)])[0]) and not close(batch[0], batch[1])


def test_an_edit_computes_nothing_before_its_first_token_again(llama):
    tree, seen = Tree(), []
    llama.engine.answer([(tree, Ask(IDS))])
    with llama.engine.network.register_forward_pre_hook(lambda _, __, given: seen.append(given), with_kwargs=True):
        llama.engine.answer([(tree, Ask(IDS, edits=(add_vector(0, VECTOR, [FROM], s),))) for s in (1, 2)])
    assert [sorted(inputs["position_ids"][0].tolist()) for inputs in seen] == [sorted([*range(FROM, len(IDS))] * 2)]


def test_an_edited_cache_is_not_lent_to_another_trial(llama):
    _, after = drive(llama, [edited(ask(IDS), add_vector(0, VECTOR, [2])), ask(IDS)])
    assert close(after, drive(llama, [ask(IDS)])[0])


def test_edits_are_part_of_the_stores_key(llama, tmp_path):
    def measure(model, edit):
        return {"scores": (yield from edited(ask(IDS), edit)).numpy()}

    def jobs():
        at = onward(FROM)
        others = [add_vector(1, VECTOR, at, 2), add_vector(1, -VECTOR, at), add_vector(1, VECTOR, onward(FROM + 1))]
        return [add_vector(1, VECTOR, at), add_vector(0, VECTOR, at), *others]

    for _ in range(2):
        found = list(stored(llama, Store(tmp_path), measure, jobs()))
        assert len({r["scores"].tobytes() for r in found}) == len(list(tmp_path.glob("*/*.safetensors"))) == 5


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: add_vector(3, VECTOR, [80]), "layers 0 to 2"),
        (lambda: ablate_heads(2, [0], [80]), "layers 0 to 1"),
        (lambda: ablate_heads(0, [4], [80]), "does not fit the heads"),
        (lambda: add_vector(1, np.ones(7), [80]), r"does not fit the state \(32\)"),
        (lambda: add_vector(1, VECTOR, [len(IDS)]), "no edit took effect"),
        (lambda: add_vector(1, VECTOR, [-1]), "negative"),
        (lambda: add_vector(1, [np.nan] * 32, [80]), "NaN"),
        (lambda: add_vector(1, VECTOR, [False, True]), "not a mask"),
        (lambda: replace_state(1, np.ones((90, 32)), [80]), "one for each position"),
        (lambda: Edit("state", 0, [80], lambda states, spot: None), "must return"),
        (lambda: Edit("state", 0, [80], lambda states, spot: states / 0), "layer 0 gave a NaN"),
        (lambda: floor_attention(0, [1], 1.5, [80]), "from 0 to 1"),
        (lambda: Edit("attention", 0, [80], lambda rows, spot: 0 * rows), "nothing to attend to"),
        (lambda: Edit("mlp", 0, [80], lambda values, spot: values), "state, heads, attention"),
    ],
)
def test_a_bad_edit_is_refused_and_leaves_no_hook(llama, make, words):
    read = Read([IDS])
    (before,) = drive(llama, [observe(read)])
    with pytest.raises(InputError, match=words):
        drive(llama, [edited(ask(IDS), make())])
    assert np.array_equal(drive(llama, [observe(read)])[0].states, before.states)


def test_a_span_is_read_in_one_pass_and_in_any_order(llama):
    sequences = [IDS[:88], IDS[:86], IDS[:87], IDS[:86], IDS[:50]]
    (found,) = drive(llama, [observe(Read(sequences))])
    for index, ids in enumerate(sequences):
        assert np.allclose(found.states[:, index], drive(llama, [observe(Read([ids]))])[0].states[:, 0], atol=1e-4)


def test_tokens_after_an_edit_see_it_and_build_no_rows_of_attention(llama):
    ids, rows = IDS + IDS, []
    edits = [floor_attention(0, [3, 7], floor, at=[FROM]) for floor in (0.5, 0.9)]
    with llama.engine.points.blocks[0].attn.hook_pattern.register_forward_hook(lambda *x: rows.append(x[2].shape[2])):
        (found,) = drive(llama, [together([edited(ask(ids), edit) for edit in edits])])
    assert rows == [2] and not close(*found)
    for edit, scores in zip(edits, found, strict=True):
        assert close(scores, llama.engine.whole_pass(ids, (edit,)).log_softmax(-1))
