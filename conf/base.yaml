# The callbacks of every run, in the order that they are called. Each key is the section of its options.
callbacks:
  signals: lightning_marl.callbacks.signals.StopOnSignal
  evaluation: lightning_marl.callbacks.evaluation.Evaluation
  frames: lightning_marl.callbacks.interesting_frames.InterestingFrames
  recording: lightning_marl.callbacks.recording.Recording
  progress: lightning_marl.callbacks.progress.Progress
  wandb: lightning_marl.callbacks.weights_and_biases.WeightsAndBiases
  checkpoint: lightning_marl.callbacks.checkpointing.Checkpointing
# One section for each option that the algorithm lets a schedule move.
schedule: lightning_marl.callbacks.schedule.Schedule
# Added by --display.
display: lightning_marl.callbacks.display.Display
