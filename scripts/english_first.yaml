# The first stage of the `english` voice, in which `english-small` learns to read phonemes.
text:
  phonemes: true
data:
  max_duration: 56
  dev_max_utterances: 60
model:
  reduction_factor: 5
  differential_weight: 0
  ssim_weight: 0
optim:
  learning_rate: 3.5e-3
  warmup_steps: 50
  decay_steps: 1500
trainer:
  max_steps: 1500
  validate_every_n_steps: 500
