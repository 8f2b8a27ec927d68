"""Multi-agent reinforcement learning for agents that react to each other's learning.

Names are imported on first use, so that the command line starts without PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_marl.algorithms import (
        DDPGOM,
        GDA,
        GR2,
        IQL,
        LIO,
        MADDPG,
        MASAC,
        MASQL,
        MAVPG,
        PPO,
        ROMMEO,
        AdvantageAlignment,
        Algorithm,
        ContinuousGifts,
        CoPG,
        DiscreteGifts,
        InequityAversion,
        LOLADiCE,
        Reinforce,
        SteinTeam,
    )
    from lightning_marl.api.checking import check_game
    from lightning_marl.api.crossplay import crossplay
    from lightning_marl.api.environments import make_env, make_game, pettingzoo_env
    from lightning_marl.api.lineup import Lineup
    from lightning_marl.api.playing import play
    from lightning_marl.api.reporting import report
    from lightning_marl.api.responses import best_response
    from lightning_marl.api.run import Run, load
    from lightning_marl.api.sweeps.sweep import sweep
    from lightning_marl.api.training import fit, resume
    from lightning_marl.data import Collector, DiscretePolicy, Policy
    from lightning_marl.data.fixed import scripted
    from lightning_marl.data.softmax_policy import SoftmaxPolicy
    from lightning_marl.envs import (
        AsymmetricEscapeRoom,
        BeautyContest,
        Box,
        Cleanup,
        CoinGame,
        DifferentialGame,
        Discrete,
        EscapeRoom,
        Finite,
        Game,
        LinearQuadratic,
        MatrixGame,
        Outcome,
        Soccer,
    )
    from lightning_marl.envs.adapters.gymnasium import GymnasiumGame
    from lightning_marl.envs.adapters.openspiel import OpenSpielGame
    from lightning_marl.envs.adapters.pettingzoo import PettingZooGame
    from lightning_marl.envs.adapters.torchrl import TorchRLGame
    from lightning_marl.envs.adapters.unity.game import UnityGame
    from lightning_marl.envs.adapters.vmas import VMASGame
    from lightning_marl.errors import ConfigError, DivergedError, Interrupted, RunError
    from lightning_marl.imports import allow
    from lightning_marl.networks.architectures import mlp
    from lightning_marl.runtime.saved_policy import SavedPolicy
    from lightning_marl.runtime.strategy import ExplicitDDP

__all__ = [
    "DDPGOM",
    "GDA",
    "GR2",
    "IQL",
    "LIO",
    "MADDPG",
    "MASAC",
    "MASQL",
    "MAVPG",
    "PPO",
    "ROMMEO",
    "AdvantageAlignment",
    "Algorithm",
    "AsymmetricEscapeRoom",
    "BeautyContest",
    "Box",
    "Cleanup",
    "CoPG",
    "CoinGame",
    "Collector",
    "ConfigError",
    "ContinuousGifts",
    "DifferentialGame",
    "Discrete",
    "DiscreteGifts",
    "DiscretePolicy",
    "DivergedError",
    "EscapeRoom",
    "ExplicitDDP",
    "Finite",
    "Game",
    "GymnasiumGame",
    "InequityAversion",
    "Interrupted",
    "LOLADiCE",
    "LinearQuadratic",
    "Lineup",
    "MatrixGame",
    "OpenSpielGame",
    "Outcome",
    "PettingZooGame",
    "Policy",
    "Reinforce",
    "Run",
    "RunError",
    "SavedPolicy",
    "Soccer",
    "SoftmaxPolicy",
    "SteinTeam",
    "TorchRLGame",
    "UnityGame",
    "VMASGame",
    "allow",
    "best_response",
    "check_game",
    "crossplay",
    "fit",
    "load",
    "make_env",
    "make_game",
    "mlp",
    "pettingzoo_env",
    "play",
    "report",
    "resume",
    "scripted",
    "sweep",
]

# The games and the algorithms are listed by their own packages.
_HOMES = {
    "api.checking": ("check_game",),
    "api.crossplay": ("crossplay",),
    "api.environments": ("make_env", "make_game", "pettingzoo_env"),
    "api.lineup": ("Lineup",),
    "api.playing": ("play",),
    "api.reporting": ("report",),
    "api.responses": ("best_response",),
    "api.run": ("Run", "load"),
    "api.sweeps.sweep": ("sweep",),
    "api.training": ("fit", "resume"),
    "data": ("Collector", "DiscretePolicy", "Policy"),
    "data.fixed": ("scripted",),
    "data.softmax_policy": ("SoftmaxPolicy",),
    "envs.adapters.gymnasium": ("GymnasiumGame",),
    "envs.adapters.openspiel": ("OpenSpielGame",),
    "envs.adapters.pettingzoo": ("PettingZooGame",),
    "envs.adapters.torchrl": ("TorchRLGame",),
    "envs.adapters.unity.game": ("UnityGame",),
    "envs.adapters.vmas": ("VMASGame",),
    "errors": ("ConfigError", "DivergedError", "Interrupted", "RunError"),
    "imports": ("allow",),
    "networks.architectures": ("mlp",),
    "runtime.saved_policy": ("SavedPolicy",),
    "runtime.strategy": ("ExplicitDDP",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    for module in ("envs", "algorithms") if name in __all__ else ():
        if name in (package := import_module(f"{__name__}.{module}")).__all__:
            return getattr(package, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
