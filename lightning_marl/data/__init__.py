"""The Policy contract, and the collector that turns policies and a game into batches."""

from lightning_marl.data.collector import Collector
from lightning_marl.data.policy import DiscretePolicy, Memory, Policy

__all__ = ["Collector", "DiscretePolicy", "Memory", "Policy"]
