# A cluster of whichever workers systemd or Slurm starts. See docs/operating.md.
model: hf://HuggingFaceTB/SmolLM2-135M-Instruct
context: 4096                 # otherwise it is the most that fits the workers that join first
listen: 0.0.0.0:8080          # needs --api-key-file
cluster_listen: 0.0.0.0:7400
nodes:
  - name: "*"                 # any machine that holds the credentials
    launch: external
