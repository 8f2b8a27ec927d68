"""Brings what earlier releases saved up to today's format. No other package knows the past.

This module handles settings and summaries, and imports no PyTorch. `weights` handles tensors.
"""

import re
from collections.abc import Callable
from typing import Any

FORMAT = 2
CHECKPOINT_KEY = "lightning_marl"
Settings = dict[str, Any]
_EXPLOITABILITY = {"exact/nash_conv": "NashConv", "exact/equilibrium_distance": "equilibrium distance"}
# Format 1 showed these games' pictures to its networks as vectors.
_ADAPTERS = "PettingZoo", "Gymnasium", "TorchRL", "OpenSpiel", "Unity"
_FLATTENED = [form for name in _ADAPTERS for form in (name.lower(), f"lightning_marl:{name}Game")]

# This key marks weights that are still laid out as in format 1. Only the model that loads them can rearrange them.
OLD_WEIGHTS = "format_1"


def upgrade_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """A run's nested settings, with every value written out whose default or meaning has changed since."""
    if settings.get("format") != 1:
        return settings
    settings = settings | {"format": 2}
    if isinstance(trainer := settings.get("trainer"), dict):
        settings["trainer"] = trainer | {"compile": False}
    settings |= {key: _public_name(settings[key]) for key in settings.keys() & {"algorithm", "game"}}
    if settings.get("game") in _FLATTENED and isinstance(env := settings.get("env"), dict):
        settings["env"] = env | {"flatten": True}
    if settings.get("game") in ("unity", "lightning_marl:UnityGame") and isinstance(env := settings.get("env"), dict):
        settings["env"] = env | {"visual_sensors": False}  # Format 1 left them out.
    if isinstance(model := settings.get("model"), dict):
        settings["model"] = _other_options(_gradient_options(model))
        if settings.get("algorithm") in ("copg", "lightning_marl:CoPG"):
            settings |= _copg(settings["model"])
        if settings.get("opponents") and settings["model"].get("objective"):  # It had no effect beside a fixed seat.
            settings["model"]["objective"] = "general"
    return settings


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Upgrade its settings in place, and those of the runs that it holds as opponents."""
    saved = checkpoint[CHECKPOINT_KEY]
    if saved["format"] == 1:
        for state in (checkpoint["state_dict"], *(run["state"] for run in saved.get("opponents", {}).values())):
            state[OLD_WEIGHTS] = state["diverged"]
    for run in (saved, *saved.get("opponents", {}).values()):
        if (settings := run["settings"]) is not None and settings["format"] == 1:
            run["settings"] = upgrade_settings(_keep_time_limit(settings, run.get("layout")))
    saved["format"] = FORMAT


def _public_name(reference: Any) -> Any:
    """Format 1 named a built-in class by its module, and these modules have moved."""
    moved = re.fullmatch(r"lightning_marl\.(?:algorithms|api|envs\.adapters)[\w.]*[.:](\w+)", str(reference))
    return f"lightning_marl:{moved[1]}" if moved else reference


def _gradient_options(model: dict[str, Any]) -> dict[str, Any]:
    model = dict(model)
    if "table_std" in model:
        model["standardize_observations"] = False
        if model.keys() & {"sos_a", "lookahead_steps", "alignment_coef"}:
            model["max_correction"] = None
    if "sos_a" in model:
        rule = model.get("rule", "rcgd")
        rules = set(rule) if isinstance(rule, list) else {rule}
        if model.get("rms") is None and rules != {"rcgd"}:
            model["rms"] = False
    return model


def _copg(model: dict[str, Any]) -> Settings:
    """Format 1's CoPG took every rule of MAVPG."""
    if model.get("rule", "cgd") not in ("cgd", "rcgd"):
        return {"algorithm": "mavpg", "model": model | {"objective": model.get("objective") or "zero_sum"}}
    return {"model": {name: value for name, value in model.items() if name not in ("sos_a", "sos_b")}}


def _other_options(model: dict[str, Any]) -> dict[str, Any]:
    model = dict(model)
    if model.keys() & {"table_std", "buffer_size"} and "method" not in model:
        model["global_state"] = False
    if "rho_input" in model:
        model |= {"opponent_objective": "own", "reply_value": "soft", "search_actions": 0, "logit_coef": 0.0}
    if "inner_baseline" in model:
        model |= {"reward_scale": 1.0, "standardize_observations": False}
    if "theory_of_mind" in model:  # It never had discrete actions.
        model.pop("gumbel_temperature", None)
    if isinstance(entries := model.get("methods"), list):
        model["methods"] = [_other_options(each) if isinstance(each, dict) else each for each in entries]
    return model


def upgrade_config(settings: Settings, find_checkpoint: Callable[[], dict[str, Any] | None]) -> Settings:
    """The settings of a run folder. Only its checkpoint knows whether an external environment states a time limit."""
    if _leaves_horizon_open(settings) and (checkpoint := find_checkpoint()) is not None:
        settings = _keep_time_limit(settings, checkpoint[CHECKPOINT_KEY].get("layout"))
    return upgrade_settings(settings)


def upgrade_summary(summary: dict[str, Any], find_settings: Callable[[], Settings]) -> dict[str, Any]:
    """A summary that says what its numbers mean. Format 1 judged NashConv in the mode of the returns."""
    if summary.get("format") != 1:
        return summary
    settings, headline = find_settings(), [str(name) for name in summary.get("headline", ())]
    mode, labels, notes = _mode(settings), {}, list(summary.get("notes", ()))
    exact = next((name for name in headline if name in _EXPLOITABILITY), None)
    if exact and (reason := _why_misleading(settings, headline)):
        headline.remove(exact)
        notes.append(f"No {_EXPLOITABILITY[exact]} among the results: {reason}.")
    elif exact == "exact/nash_conv":
        labels[exact] = f"what best responses would gain over the {mode} policies of all agents"
        labels[exact] += ", without any time limit that only truncates"
    elif exact:
        labels[exact] = "from both gains to the Nash gains of the endless game"
    return summary | {
        "format": FORMAT,
        **{key: _public_name(summary[key]) for key in summary.keys() & {"algorithm", "env"}},
        "agents": [name.removeprefix("eval/return/") for name in headline if name.startswith("eval/return/")],
        "notes": notes,
        "modes": {"returns": mode} | ({"exploitability": mode} if exact else {}),
        "labels": labels,
        "headline": headline,
    }


def _leaves_horizon_open(settings: Settings) -> bool:
    env = settings.get("env")
    return settings.get("format") == 1 and isinstance(env, dict) and "task" in env and env.get("horizon", 0) is None


def _keep_time_limit(settings: Settings, layout: dict[str, Any] | None) -> Settings:
    """Format 1 cut an external environment at 1,000 steps, if nothing stated a limit."""
    if _leaves_horizon_open(settings) and layout is not None and layout["horizon"] is None:
        return settings | {"env": settings["env"] | {"horizon": 1000}}
    return settings


def _mode(settings: Settings) -> str:
    """How its evaluations played. A method is known by its options, so that users' subclasses count too."""
    if (greedy := settings.get("evaluation", {}).get("greedy")) is not None:
        return "greedy" if greedy else "sampled"
    model = settings.get("model", {})
    greedy_members = [
        member.get("eval_epsilon") == 0 or "policy_delay" in member or ("aux" in member and member["k"] == 0)
        for member in (model["methods"] if {"methods", "buffer_size"} <= model.keys() else [model])
    ]
    return "greedy" if all(greedy_members) else "mixed" if any(greedy_members) else "sampled"


def _why_misleading(settings: Settings, headline: list[str]) -> str | None:
    """Format 1 showed exploitability even where it described another game than the one that was learned."""
    model, env = settings.get("model", {}), settings.get("env", {})
    discount, horizon = env.get("discount"), env.get("horizon")
    if settings.get("opponents"):
        return "it counts the fixed seats too"
    if any(name.startswith("eval/received/") for name in headline):
        return "it ignores the gifts that the agents learned from"
    if model.get("reward_mode", "dense") != "dense":
        return f"it uses the game's rewards, and the agents learned from reward_mode '{model['reward_mode']}'"
    if discount is None or horizon in (None, 1):
        return None
    if model.get("gamma") not in (None, discount):
        return f"it uses the game's discount of {discount:g}, and the agents learned with gamma {model['gamma']:g}"
    # Only matrix games have this option, and none of them ends early.
    if env.get("terminal_horizon") is False and discount**horizon > 0.25:
        return f"it describes the endless game, and too much of that lies beyond the time limit of {horizon:,} steps"
    return None
