# Three heads, each with its own gate over the same two experts.
data:
  train: [data/shop.csv]
  split: {fraction: 0.1}
features:
  - columns: [price]
    transforms: [log1p]
  - columns: [history]
    separator: " "
    embedding: {rows: 200, dim: 16, table: item, pooling: mean}
  - columns: [item]
    embedding: {rows: 200, dim: 16}
model:
  graph:
    blocks:
      - {name: match, inputs: [history, item], factorization_machine: {elementwise: true}}
      - {name: normal, inputs: [sparse, match], layer_norm: {}}
      - {name: shared, inputs: [normal, price], concat: {}}
      - {name: expert_1, inputs: [shared], mlp: {widths: [32]}}
      - {name: expert_2, inputs: [shared], mlp: {widths: [32]}}
      - {name: for_click, inputs: [shared, expert_1..expert_2], gate: {}}
      - {name: for_buy, inputs: [shared, expert_1..expert_2], gate: {}}
      - {name: for_stars, inputs: [shared, expert_1..expert_2], gate: {}}
    heads:
      - {label: click, input: for_click}
      - {label: buy, input: for_buy, weight: 2}
      - {label: stars, input: for_stars, loss: squared_error, weight: 0.1}
optimizer:
  sparse: {rowwise_adagrad: {lr: 0.05}}
  dense: {adam: {lr: 0.01}}
train:
  batch_size: 256
