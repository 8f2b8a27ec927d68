"""Small finished runs for the commands that read one."""

import shlex

import torch

from lightning_marl.cli import main
from tests.algorithms.replay_parts import small_fit
from tests.toys import SMALL_COIN, toy_fit

SAMPLER = {"resampling-interval": 2, "damping": {"sampler-type": "uniform", "min_value": 0.1, "max_value": 0.4}}
SHORT = {"env.horizon": 3, "trainer.max_steps": 2}
RECIPES = {
    "table": lambda out: toy_fit("lola", "ipd", SHORT, seed=3, seeds=2, out=out),
    "lstm": lambda out: toy_fit("gda", "coin", SMALL_COIN | SHORT | {"model.policy": "lstm"}, out=out),
    "iql": lambda out: small_fit("iql", "foraging", SHORT | {"model.curiosity": "icm"}, out=out),
    "sampled": lambda out: small_fit("maddpg", "spread", SHORT | {"sampler": SAMPLER}, seeds=2, out=out),
    "matd3": lambda out: small_fit(
        "matd3", "speaker_listener", SHORT | {"model.input_norm": "batch", "trainer.precision": 64}, out=out
    ),
}


def saved_run(name, tmp_path_factory):
    """Its folder. It is trained once, on first use."""
    folder = tmp_path_factory.getbasetemp() / f"saved-{name}"
    return folder if folder.exists() else RECIPES[name](folder).path


def scripted_dilemma(tmp_path_factory, diverged=(False, False)):
    """Writes dilemma.ckpt. In seed 3 only agent 0 cooperates; in seed 4 both toss a coin that leans to defecting."""
    checkpoint = torch.load(saved_run("table", tmp_path_factory) / "checkpoints/last.ckpt", weights_only=True)
    logits = checkpoint["state_dict"]["actor.weights"].view(2, 2, 5, 2)
    logits[:] = torch.tensor([[[50, 0], [0, 50]], [[0, 1e-4], [0, 1e-4]]])[:, :, None]
    checkpoint["state_dict"]["diverged"] = torch.tensor(diverged)
    torch.save(checkpoint, "dilemma.ckpt")


def command(capsys, words, status=0):
    """What a command that must end with `status` printed."""
    capsys.readouterr()
    found, printed = main(shlex.split(words)), capsys.readouterr()
    assert found == status, printed.err
    return printed
