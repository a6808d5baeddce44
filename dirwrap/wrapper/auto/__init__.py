"""`method="auto"`: a student of the black box, corrected by labels. docs/method.md explains it.

The formulas here take NumPy or JAX arrays. `score` traces them with JAX. `fit` runs them in NumPy,
which needs no compilation for each table's sizes, and leaves only the gradients to JAX.
"""
