# Chain, discriminative and frame examples from the demo corpus, and a preconditioned step.
# Run it from the top of a checkout, or with `egsmith demo`.
output-dir: results
jobs: 2
inputs:
  root: demo
  data: data/train
  lang: data/lang
  alignments: exp/nnet2_ali
  lattices: exp/denlats
  numerator-lattices: exp/tri_lats
  chain-tree: exp/chain_tree
  model: exp/nnet2/final.mdl
  transforms: exp/tri_ali
discriminative: {criterion: smbr, samples-per-iter: 15000, num-archives-priors: 2}
frames: {samples-per-iter: 15000}
nnet3: {left-context: 10, right-context: 6, samples-per-iter: 2000}
chain: {left-context: 10, right-context: 6, frames-per-iter: 15000}
precondition: {alpha: 0.1}
