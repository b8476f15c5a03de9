"""A run folder: its layout, its locks, and the defaults, inputs and models that it keeps."""
