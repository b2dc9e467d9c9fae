from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import make_tokenizer
from transformers import AutoTokenizer

from searcheval.errors import InputError
from searcheval.model.tokens import Tokenizer
from searcheval.tasks.prompts import build_prompt
from searcheval.tasks.task import Task

BYTE_LEVEL = ["bytes", "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
PIECES = st.sampled_from(
    ["Room", " Room", " ", "1", "10", ",", "\n", "\n\n", "Next:", "Step", " Node", " K", ".", "is"]
)
quick = settings(max_examples=150, derandomize=True, deadline=None)


@cache
def named(name):
    return Tokenizer(AutoTokenizer.from_pretrained(name) if "/" in name else make_tokenizer(name))


@pytest.mark.parametrize("name", BYTE_LEVEL)
@pytest.mark.slow
def test_spans_become_the_tokens_of_the_label(name):
    labels = ("1", "10", "Zoë", "New York, NY", "東京", "<b>x</b>")
    task = Task(labels, tuple((u, v, 1) for u, v in zip(labels, labels[1:], strict=False)), "1", "東京")
    tokenizer = named(name)
    prompt = tokenizer.prompt(build_prompt(task, template="  {graph}\n{question}  "))
    assert len(prompt.mentions) == 12
    for mention in prompt.mentions:
        ids = [prompt.tokens.ids[i] for i in prompt.tokens.positions(mention.start, mention.end)]
        assert prompt.tokens.text[mention.start : mention.end] == mention.node
        assert tokenizer.hf.decode(ids).strip(" .") == mention.node


@pytest.mark.parametrize("chat", [True, False])
def test_exactly_one_bos(chat):
    ids = (
        Tokenizer(make_tokenizer(chat=chat))
        .prompt(build_prompt(Task(("A", "B"), (("A", "B", 1),), "A", "B")))
        .tokens.ids
    )
    assert ids[0] == 1 and ids.count(1) == 1


@pytest.mark.slow
def test_no_bos_where_the_model_wants_none():
    assert named("openai-community/gpt2").encode("Step").ids == (8600,)


@pytest.mark.parametrize("name", [*BYTE_LEVEL, "pieces"])
@quick
@given(st.lists(PIECES, min_size=1, max_size=30), st.lists(PIECES, min_size=1, max_size=6))
@pytest.mark.slow
def test_extending_equals_tokenizing_the_whole(name, head, tail):
    tokenizer, head, tail = named(name), "".join(head), "".join(tail)
    assert tokenizer.extend(tokenizer.encode(head), tail).ids == tokenizer.encode(head + tail).ids


@pytest.mark.parametrize("name", BYTE_LEVEL)
@pytest.mark.slow
def test_written_ids_get_the_spans_of_their_text(name):
    tokenizer, text = named(name), "Next: Zoë, 東京 🙂\nEnd"
    whole = tokenizer.encode("Step 1\n" + text)
    start = whole.count_to(len("Step 1\n"))
    built = tokenizer.append_ids(tokenizer.cut(whole, len("Step 1\n")), whole.ids[start:])
    assert (built.text, built.ids) == (whole.text, whole.ids)
    for word in ("Zoë", "End", "Next"):
        span = built.text.index(word), built.text.index(word) + len(word)
        assert built.positions(*span) == whole.positions(*span)


@quick
@given(st.lists(st.integers(5, 400), max_size=30))
def test_any_ids_give_ordered_spans_that_end_with_the_text(ids):
    tokens = named("bytes").append_ids(named("bytes").encode("Step"), ids)
    ends = [end for _, end in tokens.offsets]
    assert len(ends) == len(tokens.ids) and ends == sorted(ends) and ends[-1] == len(tokens.text)


def test_a_label_that_becomes_the_unknown_token_is_an_error():
    with pytest.raises(InputError, match="no token for 'ë'"):
        named("pieces").encode("Current: Zoë")


def test_a_tokenizer_saved_with_truncation_loses_nothing():
    saved = make_tokenizer()
    saved.backend_tokenizer.enable_truncation(4)
    assert len(Tokenizer(saved).encode("Room 1, " * 20).ids) > 20
