# GCMC with its authors' setting for MovieLens-100K, tested on the u1.test beside the data.
# For their setting with features, add these, with {data}/u.user and {data}/u.item:
# --set data.user_table=... --set data.item_table=... --set model.share_weights=false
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
  node_dropout: 0.7
  dropout: 0.7
  neighbours: null

train:
  seed: 0
  epochs: 1000
  refit_epochs: 0
  warm_start: false
  batch_size: 100000  # the whole graph
  microbatches: 1
  learning_rate: 0.01
  schedule: constant
  beta2: 0.999
  clip_norm: 1
  average_rate: 0.005
  validate_every: 50
  precision: float32
