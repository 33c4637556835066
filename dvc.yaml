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

  section:
    foreach:
      modular_arithmetic: {notebook: 02_modular_arithmetic, task: modular}
      weight_decay: {notebook: 03_weight_decay, task: cifar}
      correlation: {notebook: 04_correlation, task: cifar}
    do:
      cmd: python -m nhtlib stage notebook ${key}
      deps:
        - build/notebooks/${item.notebook}.ipynb
        - data/claims.csv
        - nhtlib
      params:
        - profile
        - ${key}
        - profiles/${profile}.yaml:
            - ${item.task}
      outs:
        - reports/${item.notebook}
        - reports/${item.notebook}.ipynb: {cache: false}
        - reports/findings/${item.notebook}.json: {cache: false}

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
      - reports/02_modular_arithmetic.ipynb
      - reports/03_weight_decay.ipynb
      - reports/04_correlation.ipynb
      - reports/13_summary.ipynb
    outs: [reports/paper.html]
