"""The stages of a study. Each is found by its file, and takes that file's name."""
