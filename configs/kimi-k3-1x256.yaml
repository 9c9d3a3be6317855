# Kimi K3 as Moonshot publishes it (1.56 TB) on one 256 GB machine, with its routed experts read from disk on demand.
# Keep the checkpoint on the fastest disk that there is: a token reads up to 26 GB from it.
model: hf://moonshotai/Kimi-K3
context: 131072
chunk_tokens: 2048  # a chunk reads nearly every expert, so prompts want large ones
max_sequences: 4
# dense_type: q8_0 would free 51 GB more for the cache, at some cost in accuracy.
nodes:
  - memory: 248GB
    expert_cache: 120GB
