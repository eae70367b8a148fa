# The small Transformer of Wu et al. 2021, for Multi30k from English to German.
task: translate

data:
  source: en
  target: de
  vocabulary: 8000

model:
  architecture: transformer
  width: 128
  layers: 4
  heads: 4
  feed_forward: 256
  dropout: 0.2
  attention_dropout: 0

loss:
  label_smoothing: 0.1

decode:
  beam: 5
  length_penalty: 1

train:
  seed: 0
  warm_start: false
  refit_epochs: 0
  epochs: 100
  batch_tokens: 8192
  batch_size: 1024
  microbatch_tokens: 2048
  learning_rate: 0.005
  schedule: inverse_sqrt
  warmup_updates: 2000
  clip_norm: 1
  validate_every: 2
  average_last: 10
