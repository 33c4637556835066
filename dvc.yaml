# One stage for each section of the paper. Beneath them the run store (data/runs) caches single
# runs. It is no stage's output, because DVC deletes those before it reruns a stage.

stages:
  prepare:
    desc: Check every parameter before anything trains; copy the notebooks without outputs
    cmd: python -m nhtlib stage prepare
    deps: [nhtlib, notebooks, profiles]
    params:
      - params.yaml:
    outs: [build/notebooks]

  # A notebook is left out until its runs are published. To add one, list it here and among the
  # paper's deps below.
  section:
    foreach:
      theory: 01_theory
      modular_arithmetic: 02_modular_arithmetic
      weight_decay: 03_weight_decay
      correlation: 04_correlation
      layerwise: 06_layerwise
      waterbirds: 08_waterbirds
      emergence: 11_emergence
    do:
      cmd: python -m nhtlib stage notebook ${key}
      deps:
        - build/notebooks/${item}.ipynb
        - data/claims.csv
        - nhtlib
      params:
        - profile
        - ${key}
        - profiles/${profile}.yaml:
      outs:
        - reports/${item}
        - reports/${item}.ipynb: {cache: false}
        - reports/findings/${item}.json: {cache: false}

  summary:
    desc: Gather every section's verdicts into the claims ledger
    cmd: python -m nhtlib stage notebook summary
    deps: [build/notebooks/13_summary.ipynb, data/claims.csv, nhtlib, reports/findings]
    outs:
      - reports/13_summary
      - reports/13_summary.ipynb: {cache: false}
      - reports/claims.csv: {cache: false}
    metrics:
      - reports/metrics.json: {cache: false}

  paper:
    desc: Join the executed notebooks
    cmd: python -m nhtlib stage paper
    deps:
      - nhtlib
      - reports/01_theory.ipynb
      - reports/02_modular_arithmetic.ipynb
      - reports/03_weight_decay.ipynb
      - reports/04_correlation.ipynb
      - reports/06_layerwise.ipynb
      - reports/08_waterbirds.ipynb
      - reports/11_emergence.ipynb
      - reports/13_summary.ipynb
    outs: [reports/paper.html]
