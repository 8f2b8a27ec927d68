"""An option that an algorithm calls unused really has no effect, whatever its value."""

import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.errors import OptionError
from lightning_marl.options import checked, choices
from lightning_marl.settings.opponents import SUPPLIED
from lightning_marl.signatures import construct, options_of, signature
from lightning_marl.training.setups import setup_from
from tests.algorithms.contract import toy_algorithm
from tests.toys import ALGORITHMS, train

FIXED_SEAT = {"opponents.agent_1": "uniform"}
SHORT = {"env.horizon": 4, "model.num_envs": 8}
# An algorithm, a game, settings, and some of the options that those must leave unused.
CONFIGURATIONS = {
    "table": ("gda", "ipd", {}, "hidden activation critic critic_clock critic_lr rollout_steps trace_decay rms_decay"),
    "exact": ("lola", "ipd", {"model.exact": True}, "reduction gae_lambda entropy_coef state_balance solver_reuse"),
    "exact_network": ("gda", "ipd", {"model.exact": True, "model.policy": "mlp"}, "critic critic_clock critic_lr"),
    "no_layers": ("gda", "ipd", {"model.policy": "mlp", "model.hidden": []}, "activation table_std conv_filters"),
    "memory": ("ippo", "ipd", {"model.policy": "lstm", "model.updates_per_step": 1}, "state_balance clip_range"),
    "linear": ("gda", "lq", {}, "trace_decay state_balance"),
    "naive_rule": ("mavpg", "ipd", {"model.rule": "gda"}, "lookahead_lr max_correction sos_a solver_rtol"),
    "lone_solver": ("cgd", "ipd", FIXED_SEAT, "lookahead_lr max_correction solver_rtol solver_reuse"),
    "lone_sos": ("sos", "ipd", FIXED_SEAT, "sos_a sos_b"),
    "lone_copg": ("copg", "ipd", FIXED_SEAT, "objective_weights"),
    "lone_dice": ("lola_dice", "ipd", FIXED_SEAT, "lookahead_steps lookahead_lr max_correction"),
    "naive_dice": ("lola_dice", "ipd", {"model.lookahead_steps": 0}, "lookahead_lr max_correction"),
    "lone_alignment": ("advantage_alignment", "ipd", FIXED_SEAT, "alignment_coef align_sum max_correction"),
    "lone_pola": ("pola", "ipd", FIXED_SEAT | {"model.prox_steps": 1}, "lookahead_lr kl_coef gae_lambda"),
    "one_shot_alignment": ("advantage_alignment", "pennies", {"env.horizon": 1}, "alignment_coef align_sum"),
    "separate_cost": ("lio", "escape_room", {}, "cost_coef cost_norm adapt_cost_every model_lr tau group_actions"),
    "joint_cost": ("lio", "ipd_lio", {"model.hidden": [], "model.gift_hidden": []}, "cost_lr adapt_cost_by activation"),
}


def another_value(option, current):
    for candidate in (0.3, 3, 5, [5, 3], *choices(option.hint), True, False, "gru"):
        try:
            if checked("candidate", candidate, option.hint) != current:
                return candidate
        except OptionError:
            continue
    raise AssertionError(f"no candidate suits {option.hint}")


def assert_unused_options_change_nothing(model):
    kind, given = type(model), options_of(model)
    unused = sorted(model.unused_options().keys() & given.keys() - SUPPLIED)
    changes = {name: another_value(signature(kind).options[name], given[name]) for name in unused}
    usual, changed = (
        construct(kind, model.game, opponents=model.opponents, **given | each).double() for each in ({}, changes)
    )
    assert changed.unused_options().keys() == usual.unused_options().keys()
    assert_close(train(changed, 2).state_dict(), train(usual, 2).state_dict(), msg=lambda text: f"{changes}\n{text}")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_in_every_shipped_algorithm(algorithm):
    assert_unused_options_change_nothing(toy_algorithm(algorithm))


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_beside_settings_that_switch_options_off(name):
    algorithm, game, settings, expected = CONFIGURATIONS[name]
    model = setup_from(algorithm, game, (), SHORT | settings).model
    assert set(expected.split()) <= model.unused_options().keys()
    assert_unused_options_change_nothing(model)


@pytest.mark.parametrize(
    ("option", "value", "others"),
    [
        ("minibatches", 4, {"updates_per_step": 2}),
        ("initial_gain", [0.1, -0.1], {"policy": "linear", "share_weights": True}),
    ],
)
def test_a_value_that_does_not_fit_the_other_options_acts_as_the_default(option, value, others):
    usual, unfit = (lm.PPO(lm.make_game("lq"), num_envs=8, **others, **each) for each in ({}, {option: value}))
    assert unfit.unused_options().keys() - usual.unused_options().keys() == {option}
    assert torch.equal(train(unfit, 2).actor.weights, train(usual, 2).actor.weights)
