import numpy as np
import pytest

from streamhw.compiler.interface.ports import Channel, Field, pack, unpack


@pytest.mark.parametrize("width", [1, 7, 8, 16, 23, 32, 33, 64])
def test_a_field_holds_its_first_value_in_its_lowest_bits(width):
    channel = Channel("in", (Field("flag", 1), Field("data", width, 5)))
    values = np.random.default_rng(width).integers(1 << width, size=(3, 5), dtype=np.uint64)
    beats = pack(channel, [np.ones(3, np.uint64), values])
    for beat, row in zip(beats, values.tolist(), strict=True):
        number = sum(value << width * place for place, value in enumerate(row))
        assert int.from_bytes(beat.tobytes(), "little") == 1 | number << 32
    assert (unpack(channel, beats)[1] == values).all()
