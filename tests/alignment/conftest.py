import pytest

from decoding_graphs import SYSTEMS, DecodingSystem


@pytest.fixture(scope="session", params=SYSTEMS)
def system(request, kaldi, tmp_path_factory):
    return DecodingSystem(kaldi, tmp_path_factory.mktemp("graphs"), *SYSTEMS[request.param])


@pytest.fixture(params=["HCLr", "HCLG"])
def graph(request, system):
    return system.graphs[request.param]
