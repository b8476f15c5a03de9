"""The run folder: its stages, what each depends on, and what is done."""
