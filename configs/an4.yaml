# Conformer CTC on characters. Settings that are not named here: docs/config.md.
recipe:
  name: an4
  task: asr
  default_root: data/an4
  download_url: https://huggingface.co/datasets/espnet/an4/resolve/main/an4_sphere.tar.gz
data:
  max_duration: 48
features:  # 100 frames a second, so 25 encoder steps
  sample_rate_hz: 16000
  n_fft: 400
  hop_samples: 160
  n_mels: 40
augment:
  speeds: [0.85, 0.9, 0.95, 1.0, 1.05, 1.1, 1.15]
  frequency_masks: 2
  frequency_mask_bands: 8
  time_masks_per_second: 1.3
  time_mask_frames: 12
model:
  dim: 128
  layers: 4
  feedforward_dim: 256
  kernel: 15
  subsampling_channels: 32
  intermediate_weight: 0.3
  window_seconds: 7
optim:
  method: muon
  learning_rate: 5e-3
  warmup_steps: 50
  decay_steps: 3500
  weight_decay: 0.1
  clip_norm: 5
trainer:
  max_steps: 3500
  validate_every_n_steps: 250

presets:
  small:  # the model is small already, so this is a shorter schedule
    augment:
      speeds: [0.9, 1.0, 1.1]
    optim:
      decay_steps: 1500
    trainer:
      max_steps: 1500
  sample:  # added to `small` when the bundled sample stands in for the corpus
    data:
      max_duration: 20
    optim:
      decay_steps: 400
    trainer:
      max_steps: 400
      validate_every_n_steps: 200
