# Fine-tunes Whisper in place of the recipe's model. The schedule suits about an hour of speech;
# with more, set trainer.max_epochs and raise data.max_duration.
recipe:
  task: whisper
model:
  init_from: openai/whisper-small
data:
  max_duration: 16
  dev_max_utterances: 100
augment:
  speeds: [0.9, 1.0, 1.1]
  frequency_masks: 1
  frequency_mask_bands: 10
  time_masks_per_second: 0.5
  time_mask_frames: 8
optim:
  method: adamw
  learning_rate: 3.1e-5  # whisper-small's. A run takes the one for its own model's width.
  warmup_steps: 50
  decay_steps: 900
  weight_decay: 0.01
  clip_norm: 1
trainer:
  max_steps: 900
  validate_every_n_steps: 300
