# Two runs with this preset can be compared step by step, whatever their devices and memory.
model:
  use_dropout: false
trainer:
  precision: 32-true
  deterministic: true
