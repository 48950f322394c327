"""From a plain function, with its loops and branches, to a `Program`.

`tracing` calls the function on `tracers`, and gathers statements in a `state`. The function's own
statements are run one at a time from its `source`, so that `control` sees those whose course is
not known until the call, and `joins` merges the variables where paths meet. Each NumPy call goes
to the `library`, which makes `views` of memory, and `nests` that fill new arrays. What one element
becomes is left to the kernel language, through `scalars`.
"""
