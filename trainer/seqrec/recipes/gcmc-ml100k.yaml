# GCMC for MovieLens-100K, tested on the u1.test beside the data.
# Its authors have ReLU, a rate of 0.01 and 1,000 epochs, which is slower and worse on validation.
task: rating

data:
  test: "{data}/u1.test"
  valid_share: 0.05

model:
  accumulate: stack
  norm: left
  width: 500
  embedding: 75
  bases: 2
  activation: tanh
  node_dropout: 0.7
  dropout: 0.7
  neighbours: null

train:
  seed: 0
  epochs: 600
  refit_epochs: 0
  warm_start: false
  batch_size: 100000  # the whole graph
  microbatches: 1
  learning_rate: 0.02
  schedule: constant
  beta2: 0.999
  clip_norm: 1
  average_rate: 0.005
  validate_every: 50
  precision: float32
