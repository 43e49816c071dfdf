# DeepSpeech2 in place of the Conformer, at a size that trains on a 1 GB card.
model:
  encoder: deepspeech2
  dim: 192
  layers: 3
  subsampling_channels: 16
