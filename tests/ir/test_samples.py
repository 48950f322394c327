import numpy as np

import streamhw
from streamhw import Param, Stream
from streamhw.frontend import trace
from streamhw.ir.samples import ordinary


def test_an_index_covers_most_of_its_table_and_a_table_to_search_is_sorted():
    @streamhw.kernel(
        i=Stream(np.int32),
        x=Stream(np.float32),
        table=Param(np.int8, 40),
        edges=Param(np.float32, 5),
    )
    def look_up(i, x, table, edges):
        return table[i], np.searchsorted(edges, x)

    i, x, table, edges = ordinary(trace(look_up), 500, np.random.default_rng(0))
    assert 20 <= i.max() < 40
    assert (np.diff(edges) > 0).all()
    assert (np.diff(table.astype(int)) < 0).any()
    assert x.min() < 0
