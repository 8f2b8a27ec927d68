"""The run folder, its checkpoints, and reading a run back."""
