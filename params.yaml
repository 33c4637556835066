# What `dvc repro` runs. Each section's entries replace those in its notebook's parameters cell.
#
# A sweep names a task and any fields of its run spec (docs/parameters.md); each list is an axis.
# The values under `repeat` get all the profile's seeds. Any other value costs one run.

profile: cpu  # smoke, cpu or paper: the scale, from profiles/

# Where missing runs train (docs/compute.md). It changes no result and reruns no section.
compute:
  backend: local  # or slurm
  device: auto    # or cpu, cuda

modular_arithmetic:
  sweep:
    task: modular
    weight_decay: [0.001, 0.01, 0.1, 0.3, 0.5, 1.0, 2.0, 5.0]
    repeat:
      weight_decay: [0.001, 0.01, 0.1, 0.3, 0.5, 1, 2, 5]

weight_decay:
  sweep:
    task: cifar
    rho: 0.95
    weight_decay: [0.001, 0.01, 0.05, 0.1, 0.3, 0.5, 1.0]
    repeat:
      weight_decay: [0.001, 0.01, 0.05, 0.1, 0.3, 0.5, 1]
  contrast_sweep:
    task: cifar
    rho: [0.5, 1.0]
    weight_decay: 0.1

correlation:
  sweep:
    task: cifar
    weight_decay: 0.1
    rho: [0.5, 0.8, 0.95, 1.0]
    repeat:
      rho: [0.5, 0.8, 0.95, 1]
  seed_sweep:
    task: cifar
    weight_decay: 0.1
    rho: 0.95
    seeds: 4
