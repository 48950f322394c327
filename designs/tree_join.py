"""A step of Felsenstein's pruning for one rate category, with tips and rescaling built in.

A node's item is a likelihood for each state at the top of its branch, and then a power p. It stands
for `likelihood / ONE * 2**p`. So a join takes one product with a matrix, that of its own branch.

A child is either a node, and its tip is 0, or a tip, which has a bit for each state that it allows,
and its node is all 0. A tip of one state is looked up in a table: its branch's matrix, transposed,
times ONE. Any other stands for its set of states, which after a branch is right only for the set of
all. So a tip with other sets is first joined to itself, with identities for tables.
"""

import numpy as np

import streamhw
from streamhw import Param, Stream

#: Likelihoods are kept near 2**60, so that a product of two keeps 246 bits of range below it.
HEADROOM = 60
ONE = np.float32(2**HEADROOM)
FRACTION_BITS, BIAS = 23, 127


def declared(states, tip_dtype):
    node = Stream(np.float32, shape=(states + 1,), sample=(0.5, 1))
    tip = Stream(tip_dtype, sample=(0, 2**states - 1))
    table = Param(np.float32, shape=(states, states), sample=(0.5, 1))  # to, from
    p = Param(np.float32, shape=(states, states), sample=(0, 1 / states))  # from, to
    return streamhw.kernel(
        left=node, left_tip=tip, left_table=table, right=node, right_tip=tip, right_table=table, p=p
    )


def mask_if_zero(whole_number):
    return (whole_number - 1) >> 31


def child(node, tip, table):
    """With masks on the floats' bits, since a C compiler would not vectorise so many choices."""
    sets, states = tip[:, None].astype(np.int32), 1 << np.arange(len(table), dtype=np.int32)
    is_only, is_absent = mask_if_zero(sets ^ states), mask_if_zero(sets & states)
    bits = np.bitwise_or.reduce(table.view(np.int32) & is_only[:, :, None], axis=1)
    bits |= ONE.view(np.int32) & ~(is_only | is_absent)
    return (bits | node[:, :-1].view(np.int32) & mask_if_zero(sets)).view(np.float32)


def rescaled(likelihoods, power):
    """Moves the largest to between ONE and twice that. Only exponents change: nothing rounds."""
    bits = likelihoods.view(np.int32)
    exponents = bits >> FRACTION_BITS
    shift = BIAS + HEADROOM - exponents.max(axis=1, keepdims=True)
    stays_normal = exponents > np.maximum(-shift, 0)
    moved = np.where(stays_normal, bits + (shift << FRACTION_BITS), 0).view(np.float32)
    return np.hstack([moved, power - (shift + HEADROOM).astype(np.float32)])


@streamhw.defaults(device="xcu250")
@declared(4, np.uint8)
def tree_join(left, left_tip, left_table, right, right_tip, right_table, p):
    """A node's rescaled likelihoods from those of two children, which may be tips."""
    product = child(left, left_tip, left_table) * child(right, right_tip, right_table)
    return rescaled(product @ p.T, left[:, -1:] + right[:, -1:])
