# Kimi K3 as Moonshot publishes it (1.56 TB) on four 512 GB machines.
# For `caravan up`, make each `host` a name that ssh knows, and install Caravan there.
model: hf://moonshotai/Kimi-K3
nodes:
  - name: node0
    host: node0.example
    memory: 512GB
  - name: node1
    host: node1.example
    memory: 512GB
  - name: node2
    host: node2.example
    memory: 512GB
  - name: node3
    host: node3.example
    memory: 512GB
