"""The executors of a study's graph: in order, side by side, on Slurm, and on a Cloud TPU."""
