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
  aligner_weight: 0.05
  guide_weight: 0
optim:
  method: muon
  learning_rate: 1e-3
  weight_decay: 0.1
  warmup_steps: 200
  decay_steps: 150000
trainer:
  max_steps: 150000

presets:
  small:
    data:
      max_duration: 32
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
    optim:
      learning_rate: 5e-3
      warmup_steps: 50
      decay_steps: 4000
    trainer:
      max_steps: 4000
      validate_every_n_steps: 500
      align_by_step: 1000
  tune:  # for model.init_from: short and gentle, so that the voice keeps what it knows
    data:
      max_duration: 32
    optim:
      learning_rate: 5e-4
      warmup_steps: 50
      decay_steps: 500
    trainer:
      max_steps: 500
      validate_every_n_steps: 250
  english-small:  # added after `tune` when that voice is the source; chosen on short phrases
    data:
      max_duration: 24
    model:  # Real speech varies more than synthetic, and these keep its consonants from blurring.
      reduction_factor: 3
      differential_weight: 1
      ssim_weight: 0.5
    optim:
      learning_rate: 1.2e-3
      warmup_steps: 20
      decay_steps: 600
    trainer:
      max_steps: 600
      validate_every_n_steps: 300
  english:  # added after `tune` when that voice is the source
    data:
      max_duration: 24
    model:
      reduction_factor: 2
      differential_weight: 1
      ssim_weight: 0.5
    optim:
      learning_rate: 1.2e-3
      warmup_steps: 20
      decay_steps: 600
    trainer:
      max_steps: 600
      validate_every_n_steps: 300
  multispeaker:
    model:
      multispeaker: true
  ddc:
    model:
      coarse_reduction_factor: 7
  sample:  # added to `small` when the bundled sample stands in for the corpus
    data:
      max_duration: 16
      dev_fraction: 0.03
    optim:
      decay_steps: 700
    trainer:
      max_steps: 700
      validate_every_n_steps: 350
