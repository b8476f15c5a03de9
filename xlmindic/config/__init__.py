"""The study file: TOML in, frozen dataclasses out."""
