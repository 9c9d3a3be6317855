# Kimi K2.6 with 2-bit experts (344 GB) on two 192 GB machines, with its whole context.
# For `caravan up`, make each `host` a name that ssh knows, and install Caravan there.
model: hf://baa-ai/Kimi-K2.6-RAM-344GB-GGUF
context: 262144
nodes:
  - name: left
    host: left.example
    memory: 192GB
  - name: right
    host: right.example
    memory: 192GB
