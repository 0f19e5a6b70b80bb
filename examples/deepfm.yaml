# DeepFM: a factorization machine beside a deep layer.
data:
  train: [data/clicks/train.parquet]
  eval: [data/clicks/eval.parquet]
  label: label
features:
  - columns: [dense_0..dense_12]
  - columns: [sparse_0..sparse_3]
    embedding: {rows: 2000, dim: 16}
model:
  deepfm: {hidden: 64, deep: 64}
optimizer:
  sparse: {rowwise_adagrad: {lr: 0.05}}
  dense: {adam: {lr: 0.003}}
train:
  batch_size: 256
