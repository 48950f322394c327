"""A program's hardware, from its plan.

```text
           sequencer: steps, registers
               | settings                      | parameters
 memory -> movers -> rows -> control -> FCAs -> queue -> reducer -> rows -> movers -> memory
```
"""
