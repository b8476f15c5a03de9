"""Activations, geometry, statistics, figures and reports."""
