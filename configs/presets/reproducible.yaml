# The final weights are the same to the bit, whatever the limit, the devices and the faults.
trainer:
  reproducible: true
