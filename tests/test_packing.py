import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from searcheval.store.packing import PACKED_FROM
from searcheval.store.results import Store

STATES = np.random.default_rng(0).normal(size=(31, 4, 576)).astype(np.float32)


def same_bits(one, other):
    return (one.dtype, one.shape, one.tobytes()) == (other.dtype, other.shape, other.tobytes())


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64, np.uint8])
@pytest.mark.parametrize("seed", range(4))
def test_any_finite_array_comes_back_bit_for_bit(tmp_path, dtype, seed):
    random, size = np.random.default_rng(seed), np.dtype(dtype).itemsize
    values = np.frombuffer(random.bytes(4 * PACKED_FROM), dtype)
    values = np.where(np.isfinite(values), values, -np.zeros((), dtype))
    limit = PACKED_FROM // size
    arrays = {
        "under": values[: limit - 1],
        "at": values[:limit],
        "transposed": values.reshape(2, 8, -1).T,
        "strided": values[::3],
        "zeros": np.zeros((limit, 1), dtype),
        "empty": values[:0],
        "lone": np.array(values[0]),
    }
    Store(tmp_path).put("ab", arrays | {"text": "Room 3"})
    found = Store(tmp_path).get("ab")
    assert found.pop("text") == "Room 3" and found.keys() == arrays.keys()
    assert all(same_bits(found[name], array) and found[name].flags.writeable for name, array in arrays.items())


def test_states_take_less_room(tmp_path):
    store = Store(tmp_path)
    store.put("ab", {"states": STATES})
    # Three bytes of four are noise. The fourth, with the sign and most of the exponent, needs about 3 bits.
    assert store.path("ab").stat().st_size < 0.87 * STATES.nbytes


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: content[:-10],
        lambda content: content[:-10] + bytes([content[-10] ^ 1]) + content[-9:],
        lambda content: content.replace(b"[31, 4, 576]", b"[4, 31, 576]"),
        lambda content: content.replace(b"<f4", b"<i4"),
        lambda content: content.replace(b'"packed"', b'"pocked"'),
        lambda content: content.replace(b'"states":{', b'"stater":{'),
    ],
    ids=["cut short", "a bit", "shape", "dtype", "no layouts", "name"],
)
def test_a_damaged_packed_file_is_never_read_as_numbers(tmp_path, spoil):
    store = Store(tmp_path)
    store.put("ab", {"states": STATES})
    store.path("ab").write_bytes(spoil(store.path("ab").read_bytes()))
    with pytest.warns(UserWarning, match="damaged"):
        assert store.get("ab") is None


def test_a_store_of_format_1_opens_whole_and_is_marked_at_the_first_write(tmp_path):
    (tmp_path / "store.json").write_text('{"format": 1}')
    (tmp_path / "ab").mkdir()
    save_file({"states": STATES}, tmp_path / "ab/ab.safetensors", metadata={"json": '{"text": "Room 3"}'})
    store = Store(tmp_path)
    assert same_bits(store.get("ab")["states"], STATES) and store.get("ab")["text"] == "Room 3"
    assert json.loads((tmp_path / "store.json").read_text()) == {"format": 1}
    store.put("cd", {"states": STATES})
    assert json.loads((tmp_path / "store.json").read_text()) == {"format": 2}
    assert all(same_bits(Store(tmp_path).get(key)["states"], STATES) for key in ("ab", "cd"))
