import numpy as np

import streamhw
from streamhw.designs.tree_join import declared, tree_join


@streamhw.defaults(device="xcu250")
@declared(20, np.uint32)
def protein_join(left, left_tip, left_table, right, right_tip, right_table, p):
    """tree_join for the twenty amino acids."""
    return tree_join(left, left_tip, left_table, right, right_tip, right_table, p)
