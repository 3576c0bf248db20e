# The GPU environment: micromamba create -f environment.yml, from the root of a clone. It needs no root.
# Its torch and vLLM are built for CUDA 13, which needs NVIDIA's driver 580 or later, and a card from the T4 (sm_75) on.
# For a CPU, use `make install`.
name: samrpo
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11.17
  - bubblewrap=0.11.1
  - gcc=14.3.0 # Triton and torch.compile build their kernels at run time.
  - gxx=14.3.0
  - pip=26.2.1
  - pip:
      - --constraint constraints-gpu.txt
      - --editable .[gpu]
