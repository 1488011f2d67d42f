# `egsmith.yaml` with PyTorch and Vosk, for the steps that align, train and recognize.
channels:
  - conda-forge
dependencies:
  - python=3.12.15
  - pip
  - pip:
      - click==8.5.1
      - filelock==4.7.0
      - jinja2==3.1.6
      - kaldi-native-fbank==1.23.0
      - kaldiio==2.18.1
      - lazy-loader==0.6
      - llvmlite==0.50.0
      - markupsafe==3.0.4
      - msgspec==0.23.0
      - numba==0.68.1
      - numpy==2.5.5
      - packaging==25.0
      - pillow==13.0.0
      - platformdirs==4.16.0
      - psutil==7.2.2
      - pyyaml==6.0.5
      - soundfile==0.14.0
      - threadpoolctl==3.8.0
      - torch==2.13.0
      - tqdm==4.70.2
      - vosk==0.3.45
      - zlib-ng==1.1.0
      - zstandard==0.26.0
