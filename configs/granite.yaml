# Two workers on this machine that divide the experts of a small model which calls tools (2.7 GB).
model: hf://ibm-granite/granite-3.1-1b-a400m-instruct
context: 8192
workers_per_stage: 2
nodes:
  - name: local
    workers: 2
