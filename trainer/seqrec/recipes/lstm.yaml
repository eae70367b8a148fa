# An LSTM with attention for translation, sized from the training text.
# A key that says auto is chosen when training starts; give it a value to fix it.
task: translate

data:
  source: null  # a file's ending, like en, or a column. Of two languages, null takes English
  target: null
  vocabulary: 8000
  max_length: 200

model:
  architecture: lstm
  width: auto
  layers: auto
  dropout: auto
  attention_dropout: 0

loss:
  label_smoothing: 0.1
  truncate: 50

decode:
  beam: 5
  length_penalty: 1

train:
  seed: 0
  epochs: auto
  batch_tokens: 3072
  learning_rate: auto
  schedule: linear
  clip_norm: 1
