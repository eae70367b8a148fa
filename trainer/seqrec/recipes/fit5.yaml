# Fusion-in-T5, which re-ranks a first stage's candidates, at its published settings. For a GPU.
# Its authors train first with model.evidence=none, and go on from that with train.start_from.
task: rerank

model:
  base: google-t5/t5-base
  depth: 100
  passage_tokens: 256
  fusion_blocks: 3
  evidence: text
  evidence_from: score

loss:
  kind: pointwise
  gradient_candidates: null

train:
  seed: 0
  epochs: 2
  warm_start: false
  batch_size: 4  # queries
  learning_rate: 0.00002
  schedule: linear
  warmup_updates: auto
  beta2: 0.999
  clip_norm: 1
  precision: auto  # the paper's float16 on a GPU without bfloat16
  activation_checkpointing: true
