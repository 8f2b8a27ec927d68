import math
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
from hypothesis import given, strategies

import lightning_marl as lm
from lightning_marl.options import Count, Fraction, LearningRate, NonNegative, checked, validated
from lightning_marl.signatures import Configurable, construct, options_of, refuse_unused


class Oven(Configurable):
    @validated
    def __init__(self, trays: Count = 1, fan: bool = False, speed: Fraction = 0.5, size: tuple[int, int] = (1, 2)):
        self.trays, self.fan, self.size = trays, fan, size

    def unused_options(self):
        return {} if self.fan else {"speed": "the fan is off"}


class Bakery(Oven):
    def __init__(self, recipe: Path = Path("bread"), **options):
        super().__init__(trays=3, **options)
        self.recipe = recipe


@given(strategies.floats())
def test_a_range_admits_exactly_its_finite_numbers(value):
    if 0 <= value <= 1:
        assert checked("x", value, Fraction) == value
    else:
        with pytest.raises(lm.ConfigError, match=r"x takes a number \(at least 0 and at most 1\)"):
            checked("x", value, Fraction)


@pytest.mark.parametrize(
    ("value", "hint"),
    [(True, Count), (2.5, Count), (math.inf, NonNegative), ([0.1, True], list[LearningRate]), ("b", Literal["a"])],
)
def test_a_wrong_value_is_refused_by_name(value, hint):
    with pytest.raises(lm.ConfigError, match=r"^x "):
        checked("x", value, hint)


def test_a_constructor_checks_positional_arguments_and_takes_numpys_numbers():
    assert type(Oven(np.int64(2)).trays) is int
    with pytest.raises(lm.ConfigError, match=r"^trays"):
        Oven(0)


def test_an_object_knows_the_options_of_its_outermost_constructor():
    assert options_of(Bakery("cake", fan=True)) == {"recipe": "cake", "fan": True, "speed": 0.5, "size": [1, 2]}


def test_settings_reach_a_constructor_in_the_types_that_it_declares():
    bakery = construct(Bakery, recipe="bread", size=[3, 4])
    assert (bakery.recipe, bakery.size) == (Path("bread"), (3, 4))


def test_in_python_only_a_changed_unused_option_is_refused():
    for oven in (Oven(speed=0.5), Oven(speed=1, fan=True)):
        refuse_unused(oven)
    with pytest.raises(lm.ConfigError, match="speed has no effect"):
        refuse_unused(Oven(speed=1))
