"""The run folder, checkpoint files, saved policies and the processes of a run."""
