# A T5 re-ranker on two cores, for a few hundred queries with long documents, such as SciFact's.
task: rerank

model:
  base: google/flan-t5-small
  depth: 10
  # flan-t5 was tuned on questions, and starts far better on this than on the paper's template.
  template: "Passage: {passage} Claim: {query} Is the passage about the claim? Answer yes or no."
  words: yes, no
  passage_tokens: 128
  passage_cut: sentences
  # So few queries do not teach the fusion anything, and validation chose to do without it.
  fusion_blocks: 0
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
