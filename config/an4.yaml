# The demo's products, from the AN4 experiment that the tests and benchmarks use.
# If EGSMITH_REFERENCE_DATA names another folder, change `root` to match.
output-dir: results
seed: 0
inputs:
  root: ../shared/an4
  data: data/train
  lang: data/lang
  alignments: exp/nnet2_ali
  lattices: exp/denlats_wide
  numerator-lattices: exp/tri3_lats
  chain-tree: exp/chain_tree
  model: exp/nnet2/final.mdl
  transforms: exp/tri3_ali
discriminative: {criterion: smbr, max-length: 1024, samples-per-iter: 400000}
frames: {num-epochs: 1}
nnet3: {left-context: 10, right-context: 6}
chain: {left-context: 15, right-context: 12, frames-per-eg: "140,100,160"}
precondition: {alpha: 0.1}
