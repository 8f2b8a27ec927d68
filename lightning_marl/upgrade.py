"""Brings what earlier releases saved up to today's format. No other module knows the past."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # reading a config must not import PyTorch
    from torch import Tensor, nn

FORMAT = 2
CHECKPOINT_KEY = "lightning_marl"

# Format 1's gradient methods worked in raw units, which these statistics leave as they are. No batch moves a
# standardiser with so high a count. The high curvature decays, so a critic's recentring sets in gradually.
_NEW_STATE = {
    "standardiser.count": 1e30,
    "standardiser.limit": 1e30,
    "standardiser.mean": 0.0,
    "standardiser.std": 1.0,
    "critic.mean": 0.0,
    "critic.std": 1.0,
    "critic.curvature": 1e6,
    "mean_square": 0.0,
}
# An option that cannot act is refused unless it has its default, and these defaults have changed.
_UNUSED_SOLVER = {"solver_rtol": 0.01, "solver_max_iterations": 10, "solver_reuse": False}


def upgrade_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """A run's nested settings, with every value written out whose default or meaning has changed since."""
    if settings.get("format") != 1:
        return settings
    settings = settings | {"format": 2}
    if isinstance(model := settings.get("model"), dict):
        settings["model"] = _gradient_options(model)
    return settings


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Upgrade its settings in place, and those of the runs that it holds as opponents."""
    saved = checkpoint[CHECKPOINT_KEY]
    held = [(run, run["state"]) for run in saved.get("opponents", {}).values()]
    for run, state in ((saved, checkpoint["state_dict"]), *held):
        if (settings := run["settings"]) is not None and settings["format"] == 1:
            run["settings"] = upgrade_settings(settings)
            if "sos_a" in settings["model"] and state["actor.weights"].shape[1] == 1:  # one learner solves nothing
                run["settings"]["model"] |= _UNUSED_SOLVER
    saved["format"] = FORMAT


def upgrade_gradient_state(model: "nn.Module", saved: dict[str, "Tensor"], prefix: str, *_: object) -> None:
    """A hook of `load_state_dict`. It needs the model, as a plain Trainer's checkpoint does not record its options."""
    wanted = model.state_dict()
    if f"{prefix}critic.weights" in saved:
        saved[f"{prefix}critic.network.weights"] = saved.pop(f"{prefix}critic.weights")
    if "last_solution" not in wanted:
        saved.pop(f"{prefix}last_solution", None)
    for name, tensor in wanted.items():
        if (start := _NEW_STATE.get(".".join(name.split(".")[-2:]))) is not None:
            saved.setdefault(prefix + name, tensor.new_full(tensor.shape, start))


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
        if not rules & {"cgd", "rcgd"}:
            model |= _UNUSED_SOLVER
    return model
