"""An algorithm is a LightningModule, and needs nothing but a Trainer.

python examples/plain_lightning.py
"""

import lightning

import lightning_marl as lm
from lightning_marl.callbacks import Evaluation, Schedule

if __name__ == "__main__":
    model = lm.GDA(lm.make_game("ipd", horizon=10), seeds=4, lr=0.03, entropy_coef=0.1, num_envs=32)
    callbacks = [Evaluation(every=20), Schedule("entropy_coef", end=0.0)]
    trainer = lightning.Trainer(max_steps=60, accelerator="cpu", log_every_n_steps=20, callbacks=callbacks)
    trainer.fit(model)
    print(f"Naive learners end near mutual defection: {trainer.callback_metrics['eval/team_return']:.1f} for the two")
