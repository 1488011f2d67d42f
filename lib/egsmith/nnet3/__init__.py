"""nnet3 networks: their files, their context, and which frames they compute."""
