"""Rejection-free Dirichlet sampling."""
