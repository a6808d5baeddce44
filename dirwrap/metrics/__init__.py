"""Measures of rejection and calibration."""
