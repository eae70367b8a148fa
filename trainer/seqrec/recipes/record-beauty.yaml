# The best HSTU for Amazon Beauty that two cores train in half an hour, leave-one-out.
task: next_item

data:
  split: leave_one_out
  repeats: false
  baskets: false
  max_examples: null

model:
  encoder: hstu
  window: 20
  width: 128
  blocks: 2
  heads: 2
  dropout: 0.6
  temperature: 0.065
  members: 4
  time_gaps: false
  input_table: false
  blend: true
  surges: false
  sparse_items: false

loss:
  kind: sampled_softmax
  negatives: 256
  negatives_from: mixed
  shared_by: 128
  skip_seen: true
  look_ahead: 1.5

train:
  epochs: 12
  refit_epochs: 0
  warm_start: false
  batch_size: 370
  optimizer: muon
  learning_rate: 0.008
  warmup_updates: 40
  weight_decay: 0.5
  clip_norm: 5
  validate_every: 12
