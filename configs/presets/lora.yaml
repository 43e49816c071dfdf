# After `wav2vec2` or `whisper`: the pretrained weights stay as they are, and low-rank adapters learn.
model:
  lora_rank: 8
optim:
  learning_rate: 6e-4
