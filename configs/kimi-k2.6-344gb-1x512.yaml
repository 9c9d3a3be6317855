# Kimi K2.6 with 2-bit experts (344 GB) on one 512 GB machine.
model: hf://baa-ai/Kimi-K2.6-RAM-344GB-GGUF
context: 262144
nodes:
  - name: big
    memory: 512GB
