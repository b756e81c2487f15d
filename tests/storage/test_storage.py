import errno
import json
import os
import stat

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import jmlp
from jmlp import heads, layers
from jmlp.activations import ACTIVATIONS
from jmlp.model import param_shapes
from jmlp.params import named_leaves
from jmlp.storage import container, specs
from tests.common import DROPPING, KEY, REGRESSOR, ROOT, X

WIDTHS = st.integers(1, 5)
LAYERS = st.recursive(
    st.one_of(
        st.builds(
            layers.Dense,
            WIDTHS,
            st.sampled_from(list(ACTIVATIONS)),
            st.sampled_from([None, "he_uniform"]),
            st.floats(-1, 1),
        ),
        st.builds(layers.Dropout, st.floats(0, 0.9)),
        st.builds(layers.Maxout, WIDTHS, WIDTHS),
        st.builds(layers.RBF, WIDTHS),
        st.sampled_from(
            [
                layers.LayerNorm(),
                layers.SmoothClip(2),
                layers.FeatureScale(),
                layers.Piecewise(2),
                layers.Fourier(4, 2.0),
                layers.Sine(3),
                layers.Embedding([3], 2),
            ]
        ),
    ),
    lambda inner: st.builds(layers.Residual, st.lists(inner, max_size=2)),
    max_leaves=3,
)
TARGETS = st.none() | WIDTHS
HEADS = st.one_of(
    *(
        st.builds(head, TARGETS)
        for head in (
            heads.Mean,
            heads.Median,
            heads.Gaussian,
            heads.Bernoulli,
            heads.Poisson,
            heads.Gamma,
            heads.StudentT,
        )
    ),
    st.builds(heads.Mixture, WIDTHS, TARGETS),
    st.builds(heads.Quantile, st.just([0.1, 0.7]), TARGETS),
    st.builds(heads.Categorical, st.integers(2, 4), st.floats(0, 0.5)),
)
MODELS = st.builds(jmlp.Model, WIDTHS, st.lists(LAYERS, max_size=3), HEADS)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 10**30)
    | st.floats()
    | st.sampled_from(["", "Dense", "os.system"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "settings", "function"]), inner)
    ),
    max_leaves=4,
)


def random_params(model):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype("f"), param_shapes(model))


def round_trip(path, params, model):
    jmlp.save(path, params, model)
    loaded, same = jmlp.load(path)
    assert same == model
    chex.assert_trees_all_equal(loaded, params, strict=True)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.safetensors"
    jmlp.save(path, random_params(DROPPING), DROPPING)
    return path


@settings(max_examples=40)
@given(MODELS | st.builds(jmlp.ensemble, MODELS, WIDTHS))
def test_random_architectures_round_trip(tmp_path_factory, model):
    round_trip(tmp_path_factory.mktemp("model") / "m", random_params(model), model)


def test_twelve_layers_strided_arrays_and_natural_names(path):
    model = jmlp.mlp(4, [4] * 12, heads.Mean())
    params = random_params(model)
    params["layers"][2]["w"] = params["layers"][2]["w"].T
    params["head"]["w"] = params["head"]["w"][::-1]
    params["scaling"] = {"y": {"shift": np.array(3, "f"), "scale": np.array(2, "f")}}
    round_trip(path, params, model)
    plain = safetensors.numpy.load_file(path)
    np.testing.assert_array_equal(plain["layers.10.w"], params["layers"][10]["w"])
    assert plain["scaling.y.shift"] == 3


def test_a_file_of_format_1_opens():
    params, model = jmlp.load(ROOT / "tests/storage/format1.safetensors")
    expected = json.loads((ROOT / "tests/storage/format1.json").read_text())
    np.testing.assert_allclose(
        jmlp.predict(params, model, expected["x"]), expected["predict"], rtol=1e-4
    )
    np.testing.assert_allclose(
        jmlp.predict_interval(params, model, expected["x"]), expected["interval"], rtol=1e-4
    )


def test_own_classes_and_functions_once_registered(path, monkeypatch):
    class Shift(layers.Layer):
        by: float

        def apply(self, params, x, key):
            return x + self.by

    def cubic(z):
        return z**3

    model = jmlp.Model(3, [Shift(2.0), layers.Dense(2, cubic)], heads.Mean())
    params, saved = random_params(model), path.read_bytes()
    with pytest.raises(ValueError, match=r"Cannot save .*Shift.*jmlp.register"):
        jmlp.save(path, params, model)
    assert path.read_bytes() == saved
    jmlp.register(Shift), jmlp.register(cubic)
    round_trip(path, params, model)
    with pytest.raises(ValueError, match="'Dense' is taken"):
        jmlp.register(Shift, "Dense")
    monkeypatch.delitem(specs._known, "Shift")
    with pytest.raises(ValueError, match="unknown type 'Shift'"):
        jmlp.load(path)


def test_what_cannot_be_saved_writes_nothing(tmp_path):
    with_lambda = jmlp.mlp(3, [16], heads.Mean(), activation=lambda z: z)
    params = random_params(REGRESSOR)
    halves = jax.tree.map(lambda leaf: leaf.astype(jnp.bfloat16), params)
    for arguments, message in [
        ((params, with_lambda), "lambda"),
        ((params, jmlp.mlp(3, [16, 2], heads.Mean())), "at layers.1.b"),
        ((halves, REGRESSOR), "bfloat16"),
    ]:
        with pytest.raises(ValueError, match=message):
            jmlp.save(tmp_path / "m", *arguments)
    assert not list(tmp_path.iterdir())


def test_float64_is_never_cut(path):
    with jax.enable_x64(True):
        round_trip(path, jmlp.init(KEY, REGRESSOR), REGRESSOR)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jmlp.load(path)


def test_no_flipped_or_cut_file_loads(path, rng):
    whole = path.read_bytes()
    for trial in range(1000):
        damaged, at = bytearray(whole), rng.integers(len(whole))
        damaged[at] ^= 1 << rng.integers(8)
        path.write_bytes(damaged if trial % 4 else whole[:at])
        with pytest.raises(ValueError, match=r"damaged|cut short"):
            jmlp.load(path)


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


@settings(max_examples=200)
@given(st.data(), JSON)
def test_a_mutated_record_with_a_valid_checksum_is_refused_or_works(tmp_path_factory, data, value):
    path = tmp_path_factory.getbasetemp() / "mutated"
    record = {"format": 1, "model": specs.describe(DROPPING)}
    node, key = data.draw(st.sampled_from(list(places(record))))
    node[key] = value
    container.write(path, named_leaves(random_params(DROPPING)), record)
    try:
        params, model = jmlp.load(path)
    except ValueError as error:
        assert str(path) in str(error)
    else:
        assert jmlp.forward(params, model, X).shape == (256, 1)


def nested(depth):
    spec = specs.describe(layers.LayerNorm())
    for _ in range(depth):
        spec = {"type": "Residual", "settings": {"layers": [spec]}}
    return spec


def with_layers(*parts):
    return {
        "model": {
            "type": "Model",
            "settings": specs.describe(REGRESSOR)["settings"] | {"layers": parts},
        }
    }


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"format": 3}, "newer format 3"),
        (with_layers(specs.describe(layers.Dense(10**12))), "at layers.0.b"),
        (with_layers(nested(50)), "nested deeper"),
        (with_layers(*[nested(0)] * 1001), "limit of 1,000 layers"),
        (with_layers(*[nested(0)] * 900), "more layers than it has tensors"),
        (with_layers({"type": "os.system", "settings": {}}), "unknown type 'os.system'"),
    ],
)
def test_hostile_records(record, message, path):
    container.write(path, named_leaves(random_params(REGRESSOR)), record)
    with pytest.raises(ValueError, match=message):
        jmlp.load(path)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (b"[" * 500_000, "nested too deeply"),
        (b" " * 2_000_000, "the limit is"),
        (b"{}", "another program"),
    ],
    ids=["deep", "large", "foreign"],
)
def test_hostile_headers(header, message, path):
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    with pytest.raises(ValueError, match=message):
        jmlp.load(path)


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    saved = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        jmlp.save(path, random_params(REGRESSOR), REGRESSOR)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == saved


def test_umask_permissions_and_symlinks(path):
    link, new = path.with_name("link"), path.with_name("new")
    link.symlink_to(path)
    path.chmod(0o600)
    previous = os.umask(0o027)
    try:
        for target in link, new:
            jmlp.save(target, random_params(REGRESSOR), REGRESSOR)
    finally:
        os.umask(previous)
    assert link.is_symlink() and jmlp.load(path)[1] == REGRESSOR
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, new)] == [0o600, 0o640]
