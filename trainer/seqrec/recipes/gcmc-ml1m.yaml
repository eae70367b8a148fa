# GCMC for MovieLens-1M, tested on a random tenth.
task: rating

data:
  split: random
  valid_share: 0.02
  test_share: 0.1

model:
  accumulate: stack
  norm: symmetric
  width: 500
  embedding: 75
  bases: 2
  activation: tanh
  node_dropout: 0.7
  dropout: 0.5
  neighbours: null

train:
  seed: 0
  epochs: 1200
  refit_epochs: 0
  warm_start: false
  batch_size: 300000
  microbatches: 1
  learning_rate: 0.02
  schedule: plateau
  plateau_patience: 4
  min_learning_rate: 0.001
  patience: 12
  beta2: 0.999
  clip_norm: 1
  average_rate: 0.005
  validate_every: 25
  precision: float32
