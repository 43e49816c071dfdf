# The settings of the vocoder that ships. Its clips are short, so an update has many speakers.
data:
  max_duration: 10
  dev_fraction: 0.02
  weights: [1.5, 1, 0.5, 1, 2]  # LJSpeech, festvox-ru, AN4, Piper, Kokoro
optim:
  decay_steps: 3000
trainer:
  max_steps: 3000
