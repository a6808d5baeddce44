"""Bayesian assessment of a black box from few labels (Ji et al. 2019)."""
