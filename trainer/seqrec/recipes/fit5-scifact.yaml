# Fusion-in-T5 on two cores, for a few hundred queries with long documents, such as SciFact's.
task: rerank

model:
  base: google/flan-t5-small
  depth: 10
  # flan-t5 was tuned on questions, and starts far better on this than on the paper's template.
  template: "Passage: {passage} Claim: {query} Is the passage about the claim? Answer yes or no."
  words: yes, no
  passage_tokens: 128
  passage_cut: sentences
  fusion_blocks: 3
  # As they were measured. `benchmarks/trials.py fusion` sets them beside the defaults.
  fusion_start: 0
  fusion_rate_scale: 1
  frozen_blocks: 5
  evidence: none

loss:
  kind: listwise

train:
  seed: 0
  epochs: 2
  warm_start: false
  batch_size: 4  # queries
  learning_rate: 0.0005
  schedule: linear
  warmup_updates: auto
  beta2: 0.999
  clip_norm: 1
