# Conformer CTC on characters. Settings that are not named here: docs/config.md.
recipe:
  name: an4
  task: asr
  default_root: data/an4
  download_url: https://huggingface.co/datasets/espnet/an4/resolve/main/an4_sphere.tar.gz
data:
  max_duration: 40
features:  # 100 frames a second, so 25 encoder steps
  sample_rate_hz: 16000
  n_fft: 400
  hop_samples: 160
  n_mels: 40
augment:
  speeds: [0.9, 1.0, 1.1]
  frequency_masks: 2
  frequency_mask_bands: 8
  time_masks_per_second: 1.3
  time_mask_frames: 12
model:
  dim: 144
  layers: 6
  feedforward_dim: 576
  kernel: 15
  subsampling_channels: 64
optim:
  learning_rate: 2e-3
  warmup_steps: 400
  decay_steps: 8000
  weight_decay: 0.05
  clip_norm: 5
trainer:
  max_steps: 8000
  validate_every_n_steps: 500

presets:
  small:
    model:
      dim: 128
      layers: 4
      feedforward_dim: 256
      subsampling_channels: 32
    optim:
      decay_steps: 4000
    trainer:
      max_steps: 4000
  sample:  # added to `small` when the bundled sample stands in for the corpus
    data:
      max_duration: 20
    optim:
      warmup_steps: 50
      decay_steps: 600
    trainer:
      max_steps: 600
      validate_every_n_steps: 200
