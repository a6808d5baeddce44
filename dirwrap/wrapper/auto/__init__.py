"""`method="auto"`: a student of the black box, corrected by labels. docs/method.md explains it.

Throughout this package, `x` is `[N, D]` features that are centred and have a mean squared length of
1, `p` is the black box's `[N, C]` probabilities, and `q` is the wrapper's own.

The formulas take NumPy or JAX arrays. `score` traces them with JAX. `fit` runs them in NumPy, which
needs no compilation for each table's sizes, and leaves only the gradients to JAX.
"""
