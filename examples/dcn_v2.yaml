# DCN V2: a low-rank cross network over all vectors, and then an MLP.
data:
  train: [data/clicks/train.parquet]
  eval: [data/clicks/eval.parquet]
  label: label
features:
  - columns: [dense_0..dense_12]
  - columns: [sparse_0..sparse_3]
    embedding: {rows: 2000, dim: 16}
model:
  dcn_v2: {bottom: [64, 16], cross_layers: 2, rank: 16, top: [64, 1]}
optimizer:
  sparse: {rowwise_adagrad: {lr: 0.05}}
  dense: {adam: {lr: 0.003}}
train:
  batch_size: 256
