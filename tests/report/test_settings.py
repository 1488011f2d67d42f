"""Which settings a report shows, and where it says that they came from."""

from egsmith.steps.report import setting_groups
from experiments import load_config, write_config


def settings(folder, inputs=(), **keys):
    config = load_config([write_config(folder, inputs, **keys)])
    groups = setting_groups(config, config.builds(config.products))
    return {group.name: {each.key: each for each in group.settings} for group in groups}


def test_only_what_the_config_leaves_to_the_network_is_inferred(tmp_path):
    chain = settings(tmp_path, {"network": "exp/tdnnf"}, chain={"left-context": 20})["chain"]
    assert {key for key, each in chain.items() if each.is_inferred} == {"right-context"}
    assert (chain["left-context"].value, chain["left-context"].default) == ("20", "4")
    assert chain["right-context"].value == "6"


def test_keys_without_effect_are_left_out(tmp_path):
    def keys(inputs=(), **chain):
        return settings(tmp_path, inputs, chain=chain)["chain"].keys()

    assert keys(e2e=True) - keys() == {"num-lengths"}
    assert keys() - keys(e2e=True) >= {"frames-per-eg", "left-tolerance", "constrained"}
    assert keys(lattice_prune_beam=2) - keys() == {"lattice-prune-beam", "acwt"}
    assert "ngram-order" in keys() - keys({"chain-graphs": "exp/chain"})


def test_inner_sections_and_the_other_kind_of_model(tmp_path):
    packed = settings(tmp_path, discriminative={"combine": {"max-length": 300}})["discriminative"]
    assert packed["combine: max-length"].value == "300"
    assert "frames-per-eg" not in packed
    unpacked = settings(tmp_path, discriminative={"combine": False})["discriminative"]
    assert (unpacked["combine"].value, unpacked["combine"].default) == ("false", "true")
    nnet3 = settings(tmp_path, {"model": "model/am/final.mdl"}, discriminative={})["discriminative"]
    assert "frames-per-eg" in nnet3
    assert not [key for key in nnet3 if key.startswith("combine")]
