from itertools import pairwise

import pytest

import lightning_marl as lm
from lightning_marl.callbacks import Schedule
from lightning_marl.training.setups import setup_from


def test_a_burst_fades_onto_the_curve():
    schedule = Schedule("alpha", 0.1, steps=1000, burst=500)
    assert [schedule.value(0.1, t) for t in (0, 20, 60, 110)] == pytest.approx([500.1, 184.04, 3.469, 0.1227], rel=1e-4)


@pytest.mark.parametrize(("start", "middle"), [(10, 1), (1, 0.3)])
def test_three_phases_never_rise(start, middle):
    schedule = Schedule("alpha", 0.3, steps=100, shape="three_phase")
    assert [schedule.value(start, t) for t in range(120)] == [start] * 33 + [middle] * 17 + [0.3] * 70


def test_gr2_uses_each_of_its_four_noise_levels_in_turn():
    (schedule,) = (each for each in setup_from("gr2", "beauty", (), {}).callbacks if isinstance(each, Schedule))
    values = [schedule.value(schedule.start, t) for t in range(200)]
    assert [values[0], *(after for before, after in pairwise(values) if after != before)] == [1, 0.1, 0.05, 0.01]


@pytest.mark.parametrize(
    ("kind", "attribute", "options", "message"),
    [
        (lm.MASAC, "alpha", {"end": 0}, "end .* 1e-06"),
        (lm.MASAC, "alpha", {"end": 5, "shape": "three_phase"}, "'three_phase' only falls"),
        (lm.IQL, "epsilon", {"end": 0, "burst": 1}, "burst .* 0.9"),
    ],
)
def test_refusals(kind, attribute, options, message):
    with pytest.raises(lm.ConfigError, match=message):
        Schedule(attribute, **options).attach(kind(lm.make_game("beauty" if kind is lm.MASAC else "ipd")))
