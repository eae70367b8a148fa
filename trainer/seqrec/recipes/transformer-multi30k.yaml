# The small Transformer of Wu et al. 2021, for Multi30k from English to German.
# Batches of half their size and a rate that falls to zero make up for under a third of their epochs.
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
  epochs: 40
  batch_tokens: 4096
  batch_size: 1024
  microbatch_tokens: 2048
  learning_rate: 0.005
  schedule: linear
  warmup_updates: 600
  clip_norm: 1
  validate_every: 2
  average_last: 3
