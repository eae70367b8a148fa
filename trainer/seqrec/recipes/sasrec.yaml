# SASRec, sized from the training data.
# A key that says auto is chosen when training starts; give it a value to fix it.
task: next_item

data:
  columns: {user: null, item: null, time: null}  # null finds the usual names
  split: auto
  holdout: 0.05
  repeats: auto
  baskets: auto

model:
  encoder: sasrec
  window: auto
  width: auto
  blocks: 2
  heads: auto
  dropout: auto
  blend: auto

loss:
  kind: sampled_softmax
  negatives: 256
  negatives_from: mixed

train:
  seed: 0
  epochs: auto
  refit_epochs: auto
  warm_start: true
  cold_every: 7
  batch_size: auto
  optimizer: auto
  learning_rate: auto
  weight_decay: auto
  clip_norm: 5
  validation_sample: 20000
