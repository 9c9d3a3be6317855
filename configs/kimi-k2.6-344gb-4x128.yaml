# Kimi K2.6 with 2-bit experts (344 GB) on four 128 GB machines, as two stages of two. The members of a stage divide its
# experts and heads, which makes one stream faster; they want a link of 10 Gb/s or more.
# For `caravan up`, make each `host` a name that ssh knows, and install Caravan there.
model: hf://baa-ai/Kimi-K2.6-RAM-344GB-GGUF
context: 262144
workers_per_stage: 2
nodes:
  - name: node0
    host: node0.example
    memory: 128GB
  - name: node1
    host: node1.example
    memory: 128GB
  - name: node2
    host: node2.example
    memory: 128GB
  - name: node3
    host: node3.example
    memory: 128GB
