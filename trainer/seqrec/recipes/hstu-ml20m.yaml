# HSTU with the published MovieLens-20M settings (Zhai et al. 2024), leave-one-out.
task: next_item

data:
  split: leave_one_out
  repeats: false
  baskets: false
  max_examples: null

model:
  encoder: hstu
  window: 200
  width: 256
  blocks: 4
  heads: 4
  dropout: 0.2
  output_norm: l2
  normalize_items: true
  temperature: 0.05
  blend: false
  surges: false
  sparse_items: false
  members: 1
  time_gaps: false
  input_table: false

loss:
  kind: sampled_softmax
  windows: last
  negatives: 128
  negatives_from: uniform
  shared_by: 16  # the paper draws for each position, which is 1 here and much slower
  skip_seen: false
  look_ahead: 0

train:
  epochs: 101
  refit_epochs: 0
  warm_start: false
  batch_size: 128
  optimizer: adamw
  learning_rate: 0.001
  schedule: constant
  warmup_updates: 0
  beta1: 0.9
  beta2: 0.98
  weight_decay: 0
  validate_every: 5
