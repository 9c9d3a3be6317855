# Kimi K2.6 with 3-bit experts (447 GB) on two 256 GB machines, with its whole context.
# For `caravan up`, make each `host` a name that ssh knows, and install Caravan there.
model: hf://baa-ai/Kimi-K2.6-RAM-447GB-GGUF
context: 262144
nodes:
  - name: left
    host: left.example
    memory: 256GB
  - name: right
    host: right.example
    memory: 256GB
