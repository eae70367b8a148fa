# The best HSTU for MovieLens-1M that two cores train in half an hour, leave-one-out.
task: next_item

data:
  split: leave_one_out
  repeats: false
  baskets: false
  max_examples: null

model:
  encoder: hstu
  window: 100
  width: 64
  blocks: 4
  heads: 2
  dropout: 0.1
  temperature: 0.05
  members: 1
  time_gaps: true
  input_table: true
  blend: false
  surges: false
  sparse_items: false

loss:
  kind: sampled_softmax
  negatives: 256
  negatives_from: mixed
  skip_seen: true
  look_ahead: 0

train:
  epochs: 12
  refit_epochs: 0
  warm_start: false
  batch_size: 64
  optimizer: muon
  learning_rate: 0.008
  warmup_updates: 100
  weight_decay: 0.15
  clip_norm: 5
  validate_every: 4
