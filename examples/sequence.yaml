# The user's latest items attend to one another, and the candidate attends to them.
data:
  train: [data/shop.csv]
  split: {fraction: 0.1}
  label: click
  group: user
features:
  - columns: [price]
    transforms: [log1p]
  - columns: [item]
    embedding: {rows: 200, dim: 16}
  - columns: [history]
    separator: " "
    transforms: [{truncate: {max_length: 8, keep: last}}]
    embedding: {rows: 200, dim: 16, table: item, pooling: none}
model:
  graph:
    blocks:
      - {name: context, inputs: [history], self_attention: {heads: 2, positions: true, residual: true}}
      - {name: interest, inputs: [item, context], target_attention: {widths: [16]}}
      - {name: match, inputs: [item, interest], factorization_machine: {elementwise: true}}
      - {name: top, inputs: [match, item, interest, price], mlp: {widths: [32]}}
      - {name: thinned, inputs: [top], dropout: {rate: 0.1}}
    heads:
      - {input: thinned}
optimizer:
  sparse: {rowwise_adagrad: {lr: 0.05}}
  dense: {adam: {lr: 0.01}}
train:
  batch_size: 256
