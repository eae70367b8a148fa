# GCMC, which predicts ratings, sized from the training data.
# A key that says auto is chosen when training starts; give it a value to fix it.
task: rating

data:
  columns: {user: null, item: null, rating: null, time: null}  # null finds the usual names
  split: random
  valid_share: 0.05
  test_share: 0.1
  user_table: null
  item_table: null

model:
  accumulate: stack
  norm: left
  width: 500
  embedding: 75
  activation: tanh
  node_dropout: auto
  dropout: auto
  blend: true

train:
  seed: 0
  epochs: auto
  refit_epochs: auto
  batch_size: auto
  microbatches: 1
  learning_rate: 0.02
  schedule: plateau
  plateau_patience: 3
  min_learning_rate: 0.001
  patience: 6
  beta2: 0.999
  clip_norm: 1
  average_rate: 0.005
  precision: float32

gate:
  margin: 0.01
