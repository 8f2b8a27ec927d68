import pytest

from lightning_marl.formatting import format_number


@pytest.mark.parametrize("exponent", range(-12, 16))
def test_a_number_keeps_its_digits_at_any_scale(exponent):
    value = -1.23456 * 10.0**exponent
    assert float(format_number(value)) == pytest.approx(value, rel=4e-3, abs=0)


def test_usual_numbers_have_three_decimals():
    found = list(map(format_number, (-0.0, 15.3, 1.5e-4, 10_000_012.0, float("nan"), float("-inf"))))
    assert found == ["0.000", "15.300", "0.0001500", "10000012", "-", "-inf"]
