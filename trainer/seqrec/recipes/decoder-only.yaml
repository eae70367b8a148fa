# A decoder-only Transformer that translates its prompt, sized from the training text.
# A key that says auto is chosen when training starts; give it a value to fix it.
task: translate

data:
  source: null  # a file's ending, like en, or a column. Of two languages, null takes English
  target: null
  vocabulary: 8000
  max_length: 200

model:
  architecture: decoder_only
  width: auto
  layers: auto
  heads: auto
  feed_forward: auto
  dropout: auto
  attention_dropout: 0

loss:
  label_smoothing: 0.1
  mask_prompt: true

decode:
  beam: 5
  length_penalty: 1

train:
  seed: 0
  epochs: auto
  batch_tokens: 4096  # of source and target together
  learning_rate: auto
  schedule: linear
  clip_norm: 1
