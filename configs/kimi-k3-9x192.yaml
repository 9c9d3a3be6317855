# Kimi K3 as Moonshot publishes it (1.56 TB) on nine 192 GB machines. A layer takes 17 GB, so each holds ten or eleven.
# For `caravan up`, make each `host` a name that ssh knows, and install Caravan there.
model: hf://moonshotai/Kimi-K3
context: 262144
nodes:
  - name: node0
    host: node0.example
    memory: 192GB
  - name: node1
    host: node1.example
    memory: 192GB
  - name: node2
    host: node2.example
    memory: 192GB
  - name: node3
    host: node3.example
    memory: 192GB
  - name: node4
    host: node4.example
    memory: 192GB
  - name: node5
    host: node5.example
    memory: 192GB
  - name: node6
    host: node6.example
    memory: 192GB
  - name: node7
    host: node7.example
    memory: 192GB
  - name: node8
    host: node8.example
    memory: 192GB
