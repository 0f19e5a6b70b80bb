# Retrieval: each click's user is to find its item among all items of the batch.
data:
  train: [data/shop.csv]
  split: {fraction: 0.1}
  label: click  # Rows without a click are no queries, but their items are still negatives.
features:
  - columns: [user]
    embedding: {rows: 300, dim: 16}
  - columns: [history]
    separator: " "
    embedding: {rows: 200, dim: 16, table: item, pooling: mean}
  - columns: [item]
    embedding: {rows: 200, dim: 16}
model:
  two_tower:
    query: {inputs: [user, history], widths: [32, 16]}
    item: {inputs: [item], widths: [16]}
    temperature: 0.2
optimizer:
  sparse: {rowwise_adagrad: {lr: 0.05}}
  dense: {adam: {lr: 0.003}}
train:
  batch_size: 256
  top_k: [10]
