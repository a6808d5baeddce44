"""Thresholds, and the certificates that make them promises."""
