# The second stage of the `english` voice: all the speakers, and fewer frames a step for sharper mels.
data:
  max_duration: 48
  dev_max_utterances: 60
  weights: [1, 2]
model:
  default_speaker: kristin
  reduction_factor: 3
  reduction_schedule: "2200:2"
  differential_weight: 1
  ssim_weight: 0.5
  sharpening: 0.35
optim:
  learning_rate: 2.5e-3
  warmup_steps: 50
  decay_steps: 4000
trainer:
  max_steps: 4000
  validate_every_n_steps: 500
