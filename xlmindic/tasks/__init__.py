"""Fine-tuning and scoring, one file per kind of task."""
