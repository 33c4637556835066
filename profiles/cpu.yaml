# Real data at a size that two cores can train. All its runs are published in data/runs.
# It can judge trends, theory and exact counts, but not the paper's values.

modular:            # the full model; only the seeds and the cap on steps are reduced
  seeds: 3
  steps: 20000

cifar:
  seeds: 3
  edition: jpeg
  image_size: 16
  border: 2
  crop_padding: 2
  width: 16
  # Initial V scales with width, but its equilibrium with width squared. At half width the
  # variance is halved too, or the initial norm would hide the peak.
  init_variance: 0.5
  batch_size: 64
  # The summed learning rate is 18.2, near the paper's 19.8, so its lambda values carry over.
  steps: 12000
  lr: 3.0e-3
  eval_size: 2000
