# K2-Horizon-7B in MXFP8 (9.3 GB) on this machine.
model: hf://FP8Enjoyer/K2-Horizon-7B-MXFP8
context: 16384
