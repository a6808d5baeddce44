"""Dirichlet sampling with no rejection step. `docs/derivation.md` explains the mathematics.

Terms that the whole package uses:

- A *row* is one vector of concentrations α, and a *component* is one class of one row.
- A *word* is 32 random bits. Two words make a *variate*, one log-gamma value for a component.
- A *draw* is the softmax of one variate for each class of a row.
- The *floor* is an optional lower limit on the variates, applied before the softmax.
- A *slope* is the derivative of a variate in α, with its words held fixed.
- A *tile* is the block of draws × rows × classes that a back end works on at one time.
"""
