# Kimi K2.6 with 3-bit experts (447 GB) on one 512 GB machine.
model: hf://baa-ai/Kimi-K2.6-RAM-447GB-GGUF
context: 262144
nodes:
  - name: big
    memory: 512GB
