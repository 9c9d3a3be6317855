# Two workers on this machine, serving a small chat model that downloads in seconds (270 MB).
model: hf://HuggingFaceTB/SmolLM2-135M-Instruct
listen: 127.0.0.1:8080
nodes:
  - name: local
    workers: 2
