"""Starting and resuming runs, in one process or several."""
