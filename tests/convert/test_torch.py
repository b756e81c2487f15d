"""Imported networks against PyTorch. CI installs it for one of its Pythons."""

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jmlp
from jmlp import convert, heads, layers
from tests.common import KEY, LABELS, X, Y

torch = pytest.importorskip("torch")
nn = torch.nn

BLOCKS = [
    lambda: [nn.ReLU()],
    lambda: [nn.LeakyReLU()],
    lambda: [nn.LeakyReLU(0.2)],
    lambda: [nn.PReLU()],
    lambda: [nn.LayerNorm(4), nn.PReLU(4)],
    lambda: [nn.ELU()],
    lambda: [nn.ELU(0.5), nn.SELU()],
    lambda: [nn.GELU()],
    lambda: [nn.GELU("tanh")],
    lambda: [nn.Dropout(0.3), nn.SiLU()],
    lambda: [nn.Softplus(), nn.Identity()],
    lambda: [nn.LayerNorm(4, eps=0.1, elementwise_affine=False), nn.Tanh()],
    lambda: [nn.Sequential(nn.Hardtanh(), nn.Linear(4, 4, bias=False))],
    lambda: [nn.BatchNorm1d(4), nn.Sigmoid()],
    lambda: [nn.Tanh(), nn.BatchNorm1d(4, affine=False), nn.Dropout(0.1)],
]


def network(*modules, seed=0):
    """No bias, gain or running statistic keeps its trivial start."""
    net = nn.Sequential(*modules).eval()
    torch.manual_seed(seed)
    for name, tensor in net.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(*((0.5, 2) if "running_var" in name else (-1, 1)))
    return net


def assert_agrees(net, function=jmlp.predict, dtype=np.float32, tolerance=1e-5, **options):
    params, model = convert.from_torch(net, **options)
    x = X[:16].astype(dtype)
    found, expected = function(params, model, x), net(torch.tensor(x)).detach().numpy()
    chex.assert_trees_all_equal_shapes_and_dtypes(found, expected)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    return params, model


@given(st.lists(st.sampled_from(BLOCKS), max_size=3), st.integers(1, 3), st.integers(0, 2**32 - 1))
def test_random_networks_agree(blocks, outputs, seed):
    hidden = [module for block in blocks for module in (*block(), nn.Linear(4, 4))]
    assert_agrees(network(nn.Flatten(), nn.Linear(3, 4), *hidden, nn.Linear(4, outputs), seed=seed))


def test_every_module_agrees_in_float64_with_its_slopes_and_after_saving(x64, tmp_path):
    hidden = [module for block in BLOCKS for module in (*block(), nn.Linear(4, 4))]
    net = network(nn.BatchNorm1d(3), nn.Linear(3, 4), *hidden).double()
    params, model = assert_agrees(net, dtype=np.float64, tolerance=1e-12)
    x = torch.tensor(X[:1], dtype=torch.float64)
    slopes = torch.autograd.functional.jacobian(net, x)[0, :, 0]
    assert slopes.abs().max() > 0
    found = jmlp.diagnostics.input_jacobian(params, model, x[0])
    np.testing.assert_allclose(found, slopes, rtol=1e-9)

    jmlp.save(tmp_path / "imported", params, model)
    loaded, same = jmlp.load(tmp_path / "imported")
    assert same == model and not model.has_own_code
    chex.assert_trees_all_equal(loaded, params)


@pytest.mark.parametrize(
    ("last", "head", "function"),
    [
        (nn.Softmax(1), heads.Categorical(2), jmlp.predict_proba),
        (nn.LogSoftmax(-1), heads.Categorical(2), lambda *a: np.log(jmlp.predict_proba(*a))),
        (nn.Sigmoid(), heads.Bernoulli(2), jmlp.predict_proba),
    ],
)
def test_the_last_module_chooses_the_head(last, head, function):
    _, model = assert_agrees(network(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2), last), function)
    assert model == jmlp.Model(3, [layers.Dense(4)], head)


@pytest.mark.parametrize(("head", "y"), [(None, Y), (heads.Categorical(3), LABELS)])
def test_an_imported_network_trains_on(head, y):
    output = nn.Linear(8, head.width if head else 1)
    net = network(nn.Linear(3, 8), nn.LayerNorm(8), nn.LeakyReLU(0.2), output)
    params, model = assert_agrees(net, jmlp.forward, head=head)
    trained = jmlp.fit(KEY, model, X, y, params=params, epochs=30).params
    assert jmlp.loss(trained, model, X, y) < jmlp.loss(params, model, X, y) / 3


def test_the_weights_are_copied():
    net = network(nn.Linear(3, 1))
    params, _ = convert.from_torch(net)
    before = jax.tree.map(np.array, params)
    net[0].weight.data += 1
    chex.assert_trees_all_equal(jax.device_get(params), before)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def hooked():
    module = nn.Tanh()
    module.register_forward_hook(lambda _, __, output: 2 * output)
    return module


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([nn.Conv1d(1, 1, 1), nn.Linear(4, 1)], "Conv1d"),
        ([Doubled(4, 4), nn.Linear(4, 1)], "Doubled"),
        ([nn.Softplus(beta=2), nn.Linear(4, 1)], r"Softplus\(beta=2"),
        ([nn.ReLU6(), nn.Linear(4, 1)], "ReLU6"),
        ([nn.Hardtanh(0, 1), nn.Linear(4, 1)], "Hardtanh"),
        ([nn.BatchNorm1d(4, track_running_stats=False)], "BatchNorm1d"),
        ([nn.ReLU(), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 1)], "directly before or after"),
        ([hooked(), nn.Linear(4, 1)], "Tanh.*hook"),
        ([nn.Linear(5, 1)], "give 4 features"),
        ([nn.Tanh()], "Tanh.*may follow the last Linear"),
        ([nn.Softmax(0)], "last axis"),
    ],
)
def test_what_has_no_counterpart_is_refused_by_name(modules, message):
    with pytest.raises(ValueError, match=message):
        convert.from_torch(nn.Sequential(nn.Linear(3, 4), *modules))


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="got Linear"):
        convert.from_torch(nn.Linear(3, 1))
    with pytest.raises(ValueError, match="at least one Linear"):
        convert.from_torch(nn.Sequential())
    for last, head in ([], heads.Categorical(3)), ([nn.Sigmoid()], heads.Mean(2)):
        with pytest.raises(ValueError, match="does not fit"):
            convert.from_torch(nn.Sequential(nn.Linear(3, 2), *last), head=head)


def test_a_subclass_with_its_own_call_is_refused():
    class Skip(nn.Sequential):
        def __call__(self, x):
            return x + super().__call__(x)

    with pytest.raises(ValueError, match="Skip"):
        convert.from_torch(nn.Sequential(Skip(nn.Linear(3, 3)), nn.Linear(3, 1)))


def test_importing_leaves_the_original_unchanged():
    net = nn.Sequential(nn.utils.parametrizations.spectral_norm(nn.Linear(30, 30)))
    before = {name: each.numpy().copy() for name, each in net.state_dict().items()}
    convert.from_torch(net)
    chex.assert_trees_all_equal(before, {n: each.numpy() for n, each in net.state_dict().items()})
    assert net.training
