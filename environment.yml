name: weak-d2
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6=cpu*
  - pytorch=2.10
  - torchvision=0.25
  - timm=1.0.27
  - numba=0.68
  - numpy=2
  - py-opencv=4.13=headless*  # Has Selective Search.
  - setuptools<82  # Detectron2 0.6 imports pkg_resources.
  - pillow=12
  - scipy=1
  - safetensors=0.8
  - defusedxml=0.7
  - filelock
  - jinja2=3
  - matplotlib-base=3
  - tensorboard=2
  - pip
  # For `make test`.
  - mypy=1.20
  - pytest=9
  - pytest-xdist=3
  - ruff=0.16
