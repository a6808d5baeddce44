"""Measures of rejection and calibration, each written once for NumPy and for JAX."""
