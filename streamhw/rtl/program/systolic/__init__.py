"""A systolic array, with what walks a matrix product's tiles and moves them.

```text
                          memory -> right feeders
                                     |    |    |
 tiler -> memory -> left feeders -> [ ]--[ ]--[ ]
   |                     ^           |    |    |
   '------> issuer ------'          [ ]--[ ]--[ ]
              '---> drain ---------> '----'----'--> memory
```

`grid` has all that is copied for each row, column and element, and only neighbours are wired
there. It never stalls. `control` has the parts that wait for each other and for the memory.
"""

from streamhw.rtl.program.systolic.control import add_systolic_array

__all__ = ["add_systolic_array"]
