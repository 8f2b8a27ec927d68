"""Multi-agent reinforcement learning for agents that react to each other's learning.

The public names stand in __init__.pyi. Each is imported on first use, so that the command line starts without PyTorch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
