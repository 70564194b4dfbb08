# A developer's tools. `nox -s env` installs conda-lock.yml, which `nox -s lock` makes from this file.
name: ktransformers
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip>=25.1
  - nox>=2025.2.9
  - gxx_linux-64=14  # [linux64]
  - gxx_linux-aarch64=13  # [aarch64]
  - sysroot_linux-64=2.28  # [linux64]
  - sysroot_linux-aarch64=2.28  # [aarch64]
  - cmake>=3.26  # [linux64]
  - ninja  # [linux64]
platforms:
  - linux-64
  - linux-aarch64
