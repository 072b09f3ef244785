# conda env create -f envs/environment.yaml && conda activate r2flow && pip install --no-deps -e .
name: r2flow
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - -r requirements.txt
