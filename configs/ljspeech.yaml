# Tacotron2 at its published size. Settings that are not named here: docs/config.md.
recipe:
  name: ljspeech
  task: tts
  default_root: data/LJSpeech-1.1
  download_url: https://data.keithito.com/data/speech/LJSpeech-1.1.tar.bz2
data:
  max_duration: 210  # 32 clips of LJSpeech's mean length
  max_utterance_seconds: 20
  trim_silence_db: 40
model:
  dropout: 0.5
optim:
  learning_rate: 1e-3
  warmup_steps: 200
  decay_steps: 150000
trainer:
  max_steps: 150000

presets:
  small:
    data:
      max_duration: 24
    model:
      reduction_factor: 5
      encoder_dim: 128
      prenet_dim: 128
      decoder_dim: 256
      attention_dim: 64
      location_filters: 16
      location_kernel: 15
      postnet_dim: 96
      postnet_layers: 3
      dropout: 0.1
      guide_weight: 0.2
    optim:
      learning_rate: 2e-3
      warmup_steps: 50
      decay_steps: 20000
    trainer:
      max_steps: 20000
      validate_every_n_steps: 500
      align_by_step: 3000
  ddc:
    model:
      coarse_reduction_factor: 7
  sample:  # added to `small` when the bundled sample stands in for the corpus
    data:
      max_duration: 16
      dev_fraction: 0.03
    optim:
      decay_steps: 2000
    trainer:
      max_steps: 2000
      align_by_step: 1000
