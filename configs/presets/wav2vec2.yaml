# Fine-tunes a pretrained encoder in place of the recipe's model. The schedule suits about an hour
# of speech; with more, set trainer.max_epochs and raise data.max_duration.
recipe:
  task: wav2vec2
model:
  init_from: facebook/wav2vec2-base-960h
data:
  max_duration: 10
augment:
  speeds: [0.9, 1.0, 1.1]
  frequency_masks: 0
  time_masks_per_second: 0.5
  time_mask_frames: 6
optim:
  method: adamw
  learning_rate: 8e-5
  warmup_steps: 40
  decay_steps: 600
  weight_decay: 0.01
  clip_norm: 1
trainer:
  max_steps: 600
  validate_every_n_steps: 150
