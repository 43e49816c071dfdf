# The source-filter vocoder. Settings that are not named here: docs/config.md.
recipe:
  name: vocoder
  task: vocoder
data:
  max_duration: 24
augment:
  speeds: [0.8, 0.9, 1.0, 1.0, 1.1, 1.25]  # for pitches that the speakers lack
optim:
  method: muon
  learning_rate: 4e-3
  warmup_steps: 50
  decay_steps: 2000
trainer:
  max_steps: 2000
  validate_every_n_steps: 500

presets:
  tune:  # for model.init_from
    optim:
      learning_rate: 5e-4
      warmup_steps: 20
      decay_steps: 300
    trainer:
      max_steps: 300
      validate_every_n_steps: 150
  source-filter: {}  # That vocoder, as model.init_from, brings `tune`.
