"""Learning through an adapter, on the real package."""

from benchmarks.claims import Check, Verdict, final_metrics, train

SEEDS, EPISODES = 3, 100
SETTINGS = {
    "env.task": "mpe2.simple_speaker_listener_v4",
    "model.gamma": 0.9,
    "model.gae_lambda": 0.5,
    "trainer.max_steps": 100,
    "evaluation.every": 0,
    "evaluation.episodes": EPISODES,
}
UNIFORM = {"opponents.speaker_0": "uniform", "opponents.listener_0": "uniform"}


def beats_random_play_on_mpe2() -> Verdict:
    """Returns are costs. Every seed must save a third of what uniform play loses."""
    run = train("ippo", "pettingzoo", SEEDS, SETTINGS)
    learned = final_metrics(run)["eval/team_return"]
    random = run.evaluate(EPISODES, overrides=UNIFORM)["eval/team_return"].mean()
    text = (
        f"team return {sorted(learned.round(1))}, against {random:.1f} at random; "
        f"{run.summary['frames']:,} frames a seed in {run.summary['train_seconds']:.0f} s; {run.path}"
    )
    return Verdict(bool((learned > 2 / 3 * random).all()), text)


CLAIMS: dict[str, Check] = {"ippo-pettingzoo": beats_random_play_on_mpe2}
