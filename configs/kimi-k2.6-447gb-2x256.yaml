# Kimi K2.6 with 3-bit experts (447 GB) on two 256 GB machines, with its whole context.
# `caravan plan` reads this file. `caravan up` does not start workers on other hosts.
model: hf://baa-ai/Kimi-K2.6-RAM-447GB-GGUF
context: 262144
nodes:
  - name: left
    host: left.example
    memory: 256GB
  - name: right
    host: right.example
    memory: 256GB
