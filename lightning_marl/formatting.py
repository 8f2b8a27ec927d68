"""Numbers as text, with significant digits at any scale."""

import math
from collections.abc import Mapping

DIGITS = 4


def counted(count: int, noun: str) -> str:
    """Such as "1 run" or "1,000 runs"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_number(value: float) -> str:
    """Three decimals where they suit the value, and otherwise at least four significant digits. NaN is a dash."""
    if math.isnan(value):
        return "-"
    size = abs(value)
    if size == 0 or 0.1 <= size < 1e6:
        return f"{value:z.3f}"
    if 1e6 <= size < 1e12:  # in full, as large returns often differ only in their last digits
        return f"{value:.0f}"
    return f"{value:#.{DIGITS}g}"


def with_method(name: str, methods: Mapping[str, str]) -> str:
    """An agent's name, or a metric's that ends in it, followed by the method that plays it in a line-up."""
    agents = [agent for agent in methods if name == agent or name.endswith((f"/{agent}", f" {agent}"))]
    return f"{name} ({methods[max(agents, key=len)]})" if agents else name
