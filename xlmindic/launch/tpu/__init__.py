"""Run a study on a Cloud TPU, and see it through preemptions."""
