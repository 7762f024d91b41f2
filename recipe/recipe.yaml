# Built by `make conda`. A test holds the version and the requirements to those of pyproject.toml.
package:
  name: slimnet
  version: 0.1.0

source:
  path: ..

build:
  number: 0
  skip: win
  script: python -m pip install . --no-deps --no-build-isolation
  python:
    entry_points:
      - slimnet = slimnet._cli:main

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
  host:
    - python
    - pip
    - setuptools >=77.0.1
    - cython >=3.1
    - numpy >=2.1
  run:
    - python
    - numpy >=2.1
    - scipy >=1.13
    - protobuf >=4.25
    - python-flatbuffers >=23.5.26
    - google-crc32c >=1.6
    - tqdm >=4.60

tests:
  - script: slimnet --help

about:
  summary: Train a small neural network from NumPy, shrink it to a compute budget, and ship it.
  license: Apache-2.0
  license_file: LICENSE
