{
  "algorithms": {
    "gda": null,
    "lola": {
      "grid": {
        "model.lookahead_lr": [
          0.5,
          2
        ]
      }
    }
  },
  "games": [
    "ipd"
  ],
  "seeds": 2,
  "settings": {
    "env.horizon": 4,
    "model.num_envs": 4,
    "trainer.max_steps": 3,
    "trainer.log_every_n_steps": 3,
    "trainer.enable_progress_bar": false,
    "trainer.accelerator": "cpu",
    "evaluation.episodes": 4,
    "recording.plots": false
  }
}
