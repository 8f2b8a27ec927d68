"""Speed and learning checks, run by `make bench` and `make reproduce`."""
