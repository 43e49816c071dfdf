# Conformer CTC on characters. Settings that are not named here: docs/config.md.
recipe:
  name: csj
  task: asr
  default_root: data/CSJ
data:
  max_duration: 1200
  dev_max_utterances: 4000
text:
  language: ja
features:  # 100 frames a second, so 25 encoder steps
  sample_rate_hz: 16000
  n_fft: 400
  hop_samples: 160
augment:
  speeds: [0.9, 1.0, 1.1]
  frequency_masks: 2
  time_masks_per_second: 0.4
  time_mask_frames: 40
model:  # the schema's 12 blocks of width 256
  intermediate_weight: 0.3
optim:
  learning_rate: 1e-3
  warmup_steps: 4000
  decay_steps: 40000
  clip_norm: 5
trainer:
  max_steps: 40000  # about 55 epochs of Kaldi's 240 hours

presets:
  icefall:  # icefall's training talks, validation talks, segments and references
    data:
      csj:
        talks: icefall
        merging: icefall
  large:  # ESPnet's width, on icefall's data: about 80M weights and 560 hours
    data:
      csj:
        talks: icefall
        merging: icefall
    model:
      dim: 512
      heads: 8
      feedforward_dim: 2048
    optim:
      learning_rate: 7e-4
      warmup_steps: 8000
      decay_steps: 84000
    trainer:
      max_steps: 84000  # about 50 epochs
  small:
    data:
      max_duration: 48
      dev_max_utterances: 200
    features:
      n_mels: 40
    augment:
      frequency_mask_bands: 6
      time_masks_per_second: 0.6
      time_mask_frames: 10
    model:
      dim: 128
      layers: 4
      feedforward_dim: 256
      kernel: 15
      subsampling_channels: 32
    optim:
      learning_rate: 2e-3
      warmup_steps: 100
      decay_steps: 1500
    trainer:
      max_steps: 1500
      validate_every_n_steps: 300
  sample:  # added to `small` when the bundled sample stands in for the corpus
    data:
      max_duration: 32
    optim:
      warmup_steps: 50
      decay_steps: 500
    trainer:
      max_steps: 500
      validate_every_n_steps: 100
