"""A command line of your own, made by Lightning from the algorithm's constructor.

python examples/my_cli.py fit --model.game lightning_marl.MatrixGame --model.rule lola --trainer.max_steps 20
"""

from lightning.pytorch.cli import LightningCLI

import lightning_marl as lm
from lightning_marl.callbacks import Evaluation

if __name__ == "__main__":
    LightningCLI(lm.MAVPG, trainer_defaults={"accelerator": "cpu", "callbacks": [Evaluation(every=10)]})
