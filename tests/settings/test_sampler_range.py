"""A Gaussian sampler stays in the game's range, and a number has one spelling."""

from pathlib import Path

import pytest
import torch
from scipy.stats import truncnorm

from lightning_marl.training.setups import setup_from
from tests.toys import Corridor

QUANTILES = torch.linspace(0.001, 0.999, 201, dtype=torch.float64)


class Prize(Corridor):
    def __init__(self, prize: float = 1.0, checked: bool = True):
        super().__init__()
        if checked and not 0 < prize <= 3:
            raise ValueError("the prize must be above 0 and at most 3")
        self.tunable["prize"] = prize


@pytest.mark.parametrize(
    ("game", "settings", "name", "entry", "ends"),
    [
        ("spread", {}, "damping", {"mean": 0.25, "st_dev": 0.2}, (0, 1)),
        ("spread", {}, "damping", {"mean": 1, "st_dev": 5}, (0, 1)),
        ("spread", {}, "damping", {"mean": 0.25, "st_dev": 0.2, "min_value": -1, "max_value": 0.5}, (0, 0.5)),
        ("foraging", {}, "penalty", {"mean": 0, "st_dev": 1}, (0, 100)),
        (Prize, {}, "prize", {"mean": 1, "st_dev": 2}, (0, 3)),
        (Prize, {"env.checked": False}, "prize", {"mean": 1, "st_dev": 2}, (-100, 100)),
    ],
)
def test_a_gaussian_is_truncated_to_what_the_game_accepts(game, settings, name, entry, ends):
    sampler = {"resampling-interval": 1, name: {"sampler-type": "gaussian", **entry}}
    draw = setup_from("ippo", game, (), settings | {"sampler": sampler}).model.game.sampler.draws[name]
    mean, deviation = entry["mean"], entry["st_dev"]
    expected = truncnorm(*((end - mean) / deviation for end in ends), mean, deviation).ppf(QUANTILES)
    assert draw(QUANTILES).numpy() == pytest.approx(expected, abs=1e-4)
    extremes = draw(torch.tensor([0, 1 - 2**-24]))
    assert ends[0] <= extremes[0] < extremes[1] <= ends[1]


def test_equal_numbers_make_the_same_settings():
    def saved(interval, low, high):
        entry = f"{{sampler-type: uniform, min_value: {low}, max_value: {high}}}"
        Path("sampler.yaml").write_text(f"resampling-interval: {interval}\ndamping: {entry}")
        return repr(setup_from("ippo", "spread", (), {"sampler": "sampler.yaml"}).settings)

    assert saved("10", "0.1", "1") == saved("1e1", "1e-1", "1.0")
