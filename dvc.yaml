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

  theory:
    desc: Simulations; nothing is trained, so no profile applies
    cmd: python -m nhtlib stage notebook theory
    deps: [build/notebooks/01_theory.ipynb, data/claims.csv, nhtlib]
    params: [theory]
    outs:
      - reports/01_theory
      - reports/01_theory.ipynb: {cache: false}
      - reports/findings/01_theory.json: {cache: false}

  section:
    foreach:
      modular_arithmetic: {notebook: 02_modular_arithmetic, task: modular}
      weight_decay: {notebook: 03_weight_decay, task: cifar}
      correlation: {notebook: 04_correlation, task: cifar}
      phase_diagram: {notebook: 05_phase_diagram, task: cifar}
      layerwise: {notebook: 06_layerwise, task: cifar}
      architectures: {notebook: 07_architectures, task: cifar}
      waterbirds: {notebook: 08_waterbirds, task: waterbirds}
      emergence: {notebook: 11_emergence, task: modular}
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
      - reports/01_theory.ipynb
      - reports/02_modular_arithmetic.ipynb
      - reports/03_weight_decay.ipynb
      - reports/04_correlation.ipynb
      - reports/05_phase_diagram.ipynb
      - reports/06_layerwise.ipynb
      - reports/07_architectures.ipynb
      - reports/08_waterbirds.ipynb
      - reports/11_emergence.ipynb
      - reports/13_summary.ipynb
    outs: [reports/paper.html]
