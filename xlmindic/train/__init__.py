"""The one training step, with its optimiser, checkpoints and pretraining loop."""
