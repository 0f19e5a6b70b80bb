# A torch.nn.Module of your own, on the logs of ../daily_logs.py. In this folder:
#
#   python ../daily_logs.py logs
#   PYTHONPATH=../../python python ranker.py
#   tessera train job.yaml --workers 2 --out out
data:
  train: [logs]
  split: {fraction: 0.1}
  label: clicked
features:
  - {columns: [price], transforms: [log1p]}
  - {columns: [user_id, sku], transforms: [hash], embedding: {rows: 20000, dim: 8}}
  - columns: [tags]
    transforms: [hash, {truncate: {max_length: 3}}]
    embedding: {rows: 100, dim: 8, pooling: none}
model:
  exported: {file: ranker.safetensors}
optimizer:
  sparse: {rowwise_adagrad: {lr: 0.1}}
  dense: {adam: {lr: 0.01}}
train: {batch_size: 512}
