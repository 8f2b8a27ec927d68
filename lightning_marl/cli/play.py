"""lightning-marl play"""

from lightning_marl.cli.words import GAME_CHANGES, read_words
from lightning_marl.training.startup import importing

USAGE = """\
usage: lightning-marl play RUN [options]

Shows a run folder's or a checkpoint's policy at play, in a window if there is a display, and otherwise as a GIF.

  --out FILE.gif            write a GIF, display or not (default: a new file in the current folder)
  --seed K                  which seed's policy (default: the first)
  --episodes N              0 plays in a window until it is closed (default: 10, or as many as a GIF holds)
  --fps N                   steps per second (default: 8)
  --greedy BOOL             play the likeliest action, or sample (default: as in the run's own evaluation)
  --env.NAME VALUE          change an option of the game
  --opponents.AGENT NAME    let uniform, a strategy of the game or another run play that seat
  --sampler FILE            use another sampler, or null for none
  --resample_probability P  that the sampler draws again before an episode (default: 0.2)"""
HINTS = {"out": str, "seed": int, "episodes": int, "fps": float, "greedy": bool | None, "resample_probability": float}


def run(arguments: list[str]) -> None:
    (path,), options = read_words("play", arguments, HINTS, "a run folder or a checkpoint", GAME_CHANGES)

    with importing():
        from lightning_marl.runs.play import play

    if gif := play(path, **options, report=print):
        print(f"GIF: {gif}")
