# DLRM: the dot products of all pairs of vectors go into an MLP.
data:
  train: [data/clicks/train.parquet]
  eval: [data/clicks/eval.parquet]
  label: label
features:
  - columns: [dense_0..dense_12]
  - columns: [sparse_0..sparse_3]
    embedding: {rows: 2000, dim: 16}
model:
  dlrm: {bottom: [64, 16], top: [64, 1]}
optimizer:
  sparse: {rowwise_adagrad: {lr: 0.05}}
  dense: {adam: {lr: 0.003}}
train:
  batch_size: 256
