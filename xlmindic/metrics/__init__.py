"""Jitted geometry kernels: arrays in, arrays out."""
