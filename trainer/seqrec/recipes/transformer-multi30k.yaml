# The small Transformer of Wu et al. 2021, for Multi30k from English to German.
# Small batches, less dropout and a rate that falls to zero make up for far fewer epochs than theirs.
task: translate

data:
  source: en
  target: de
  vocabulary: 5000
  moses_language: de  # their 41.0 is `bleu_tokenized`

model:
  architecture: transformer
  width: 128
  layers: 4
  heads: 4
  feed_forward: 256
  dropout: 0.15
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
  epochs: 26
  batch_tokens: 2048
  batch_size: 1024
  microbatch_tokens: 2048
  learning_rate: 0.004
  schedule: linear
  warmup_updates: 800
  clip_norm: 1
  validate_every: 2
  average_last: 3
