"""Opponent modelling, recursive reasoning and the soft methods, and published results that are only attempted."""

from typing import Any

from benchmarks.claims import Check, Claim, mean_of, metric

SECONDS = 300
GUESS = "mean guess", metric("eval/mean_guess")
RETURN = "return", mean_of("eval/return/")
DISTANCE = "distance to the equilibrium", metric("eval/equilibrium_distance")
RISING, ROTATIONAL, NARROW = {"env.p": 1.1}, {"env.name": "wolf_05_05"}, {"env.s2": 1.5}


def model(**options: Any) -> dict[str, Any]:
    return {f"model.{name}": value for name, value in options.items()}


def steps(iterations: int) -> dict[str, Any]:
    return {"trainer.max_steps": iterations}


def stairs(name: str, levels: list[list[float]], last: int, end: float) -> dict[str, Any]:
    return {f"{name}.shape": "stepwise", f"{name}.stairs": levels, f"{name}.steps": last, f"{name}.end": end}


# An iteration is 10 frames and 10 updates, which is 10 steps of the papers' scripts.
GR2_PAPER = (
    model(lr=1e-4, critic_lr=1e-4, hidden=[10, 10], buffer_size=100_000, grad_clip=None, rho_input="replay")
    | model(alpha=0.5, svgd_space="action", warmup_policy="policy", noise=1.0)
    | stairs("noise", [[40, 0.1], [66, 0.05]], 80, 0.01)
    | {"alpha.end": 0.01}
    | steps(400)
)
ROMMEO_PAPER = (
    model(lr=0.01, critic_lr=0.01, hidden=[100, 100], batch_size=512, particle_stride=64, grad_clip=None, alpha=0.1)
    | model(rho_input="replay", svgd_space="action", warmup_frames=1000, warmup_policy="policy", noise=0.5)
    | stairs("noise", [[50, 0.1], [83, 0.05]], 100, 0.01)
    | steps(500)
)
SVNR_SCRIPT = (
    model(hidden=[100, 100], batch_size=512, particle_stride=64, particles=48, svgd_space="action", grad_clip=None)
    | model(warmup_frames=0)
    | {"alpha.burst": 500}
    | steps(500)
)
ACCURATE_CRITIC = model(lr=0.003, critic_lr=0.003, warmup_policy="random") | steps(200)
HOT_AND_QUICK = model(lr=0.01, critic_lr=1e-4, alpha=5.0) | steps(400)
SLOW_COOLING = (
    model(alpha=8.0, critic_lr=0.01, warmup_frames=1000)
    | stairs("alpha", [[160, 5], [260, 3], [400, 1.5], [460, 0.7]], 500, 0.3)
    | steps(560)
)
BRIEF = steps(80) | {"evaluation.episodes": 256}


def attempt(algorithm: str, game: str, seeds: int, measured: Any, overrides: dict[str, Any], **bounds: Any) -> Claim:
    what, measure = measured
    return Claim(algorithm, game, seeds, what, measure, SECONDS, overrides=overrides, required=False, **bounds)


CLAIMS: dict[str, Check] = {
    "gr2-beauty": Claim("gr2", "beauty", 8, *GUESS, SECONDS, high=5),
    "maddpg-beauty": Claim("maddpg", "beauty", 8, *GUESS, SECONDS, high=2, overrides={"env.num_agents": 2}),
    "maddpg-beauty_rising": Claim("maddpg", "beauty", 8, *GUESS, SECONDS, low=95, overrides=RISING),
    "rommeo-max_of_two": Claim("rommeo", "max_of_two", 8, *RETURN, SECONDS, low=8.5, at_least=4),
    "masql-max_of_two": Claim("masql", "max_of_two", 8, *RETURN, SECONDS, low=8.5, at_least=3),
    "maddpg-max_of_two": Claim("maddpg", "max_of_two", 8, *RETURN, SECONDS, high=1),
    **{
        f"{name}-max_of_three": Claim(name, "max_of_three", 8, *RETURN, SECONDS, low=9, at_least=seeds)
        for name, seeds in {"jsql": 6, "agpf": 6, "ccf": 6, "accf": 6, "gpf": 2}.items()
    },
    **{
        f"{name}-spread_assigned": Claim(name, "spread_assigned", 2, *RETURN, SECONDS, low=-20, overrides=BRIEF)
        for name in ("ddpg_tom", "masac", "masql", "gr2", "rommeo", "ccf")
    },
    "gr2-beauty-accurate": attempt("gr2", "beauty", 4, GUESS, ACCURATE_CRITIC, high=5),
    "gr2-beauty-paper": attempt("gr2", "beauty", 4, GUESS, GR2_PAPER, high=5),
    "gr2-beauty_rising": attempt("gr2", "beauty", 4, GUESS, RISING, low=90),
    "gr2-beauty_rising-paper": attempt("gr2", "beauty", 4, GUESS, RISING | GR2_PAPER, low=90),
    "gr2-beauty_rising-tuned": attempt("gr2", "beauty", 4, GUESS, RISING | HOT_AND_QUICK, low=90),
    "gr2-rotational": attempt("gr2", "matrix", 8, DISTANCE, ROTATIONAL, high=0.1),
    "gr2-rotational-paper": attempt("gr2", "matrix", 8, DISTANCE, ROTATIONAL | GR2_PAPER, high=0.1),
    "pr2-max_of_two": attempt("pr2", "max_of_two", 8, RETURN, {}, low=8.5),
    "pr2-max_of_two-paper": attempt("pr2", "max_of_two", 4, RETURN, ROMMEO_PAPER, low=8.5),
    "agpf-narrow": attempt("agpf", "max_of_three", 8, RETURN, NARROW, low=9),
    "agpf-narrow-paper": attempt("agpf", "max_of_three", 4, RETURN, NARROW | SVNR_SCRIPT, low=9),
    "agpf-narrow-tuned": attempt("agpf", "max_of_three", 8, RETURN, NARROW | SLOW_COOLING, low=9),
}
