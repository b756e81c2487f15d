"""The ensemble that an estimator's parameters and its table call for."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

import jmlp
from jmlp import layers
from jmlp.checks import HostArray
from jmlp.description import Params
from jmlp.heads import Head
from jmlp.sklearn.encoding import TableEncoder
from jmlp.sklearn.parameters import Parameters
from jmlp.sklearn.sparse import SparseEncoder

_BINS, _MOST_RAMPS = 32, 384  # for a number, and in all
_FARTHEST = 1e30  # of a scaled input, which must stay finite


def start(
    parameters: Parameters, encoder: TableEncoder | SparseEncoder, head: Head, key: Any, x: Any
) -> tuple[jmlp.Ensemble, Params]:
    """The model for the encoded rows `x`, and fresh params with their scaling and ramps."""
    sizes = parameters.hidden_layer_sizes
    activation = "sigmoid" if parameters.activation == "logistic" else parameters.activation
    options: dict[str, Any] = {"activation": activation, "dropout": parameters._dropout_rate}
    hidden = jmlp.mlp(1, sizes if isinstance(sizes, Iterable) else [sizes], head, **options).layers
    if isinstance(encoder, SparseEncoder):  # which needs a dense layer to go into
        member = jmlp.Model(x.shape[1], hidden or [layers.Dense(head.width, "identity")], head)
        model = jmlp.ensemble(member, parameters.n_members)
        return model, on_host(jmlp.init(key, model))
    member = jmlp.Model(x.shape[1], [*_front(parameters, encoder), *hidden], head)
    model = jmlp.ensemble(member, parameters.n_members)
    if parameters._is_plain:
        return model, on_host(jmlp.init(key, model, x))
    params = on_host(jmlp.init(key, model))
    params["scaling"] = {"x": for_members(model, encoder.scaling())}
    weighted = [layer for layer in member.layers if layer.has_params]
    for layer, own in zip(weighted, params["layers"], strict=True):
        if isinstance(layer, layers.Piecewise):
            own["edges"][:] = layer.edges_for(scaled(params, x))
            # Ramps help on sharp columns and hurt on smooth ones, so every third member has none.
            own["edges"][2::3] = 0
    return model, params


def _front(parameters: Parameters, encoder: TableEncoder) -> list[layers.Layer]:
    front: list[layers.Layer] = [layers.Embedding(encoder.sizes)] if encoder.sizes else []
    if parameters._is_plain:
        return front
    numbers = len(encoder.median)
    if parameters._has_ramps and 0 < 4 * numbers <= _MOST_RAMPS:
        front.append(layers.Piecewise(min(_BINS, _MOST_RAMPS // numbers), numbers))
    # A learned scale would grow to make up for weights that `alpha` shrinks.
    return [*front, layers.SmoothClip(), *([] if parameters.alpha else [layers.FeatureScale()])]


def on_host(params: Params) -> Params:
    """Copies that can be written to."""
    copies: Params = jax.tree.map(np.array, params)
    return copies


def for_members(model: jmlp.Ensemble, affine: Params) -> Params:
    """One scaling, repeated for each member."""
    return {name: np.stack([np.float32(value)] * model.size) for name, value in affine.items()}


def scaled(params: Params, x: Any) -> Any:
    """The rows under the affine part of the params' scaling, which all members share."""
    if "x" not in params.get("scaling", {}):
        return x
    shift, scale = (np.asarray(params["scaling"]["x"][name])[0] for name in ("shift", "scale"))
    with np.errstate(over="ignore"):
        return np.clip((x - shift) / scale, -_FARTHEST, _FARTHEST)


def for_scaled_rows(params: Params) -> Params:
    """The params for `scaled` rows and targets: of the scaling, they keep only the compression."""
    network = {"layers": params["layers"], "head": params["head"]}
    limit = np.asarray(params.get("scaling", {}).get("x", {}).get("limit", 0))
    rest = {"shift": 0 * limit, "scale": 1 + 0 * limit, "limit": limit}
    return network | ({"scaling": {"x": rest}} if limit.any() else {})


def with_inputs_to_head(
    model: jmlp.Ensemble, params: Params, weights: HostArray
) -> tuple[jmlp.Ensemble, Params]:
    """With further inputs in front, which add to the raw outputs by `weights`."""
    count, head = len(weights), params["head"]
    member = jmlp.Model(
        model.features + count, [layers.Bypass(model.member.layers, count)], model.head
    )
    own = np.broadcast_to(weights, (model.size, *weights.shape))
    affine = {
        name: np.pad(params["scaling"]["x"][name], [(0, 0), (count, 0)], constant_values=value)
        for name, value in {"shift": 0, "scale": 1}.items()
    }
    return jmlp.ensemble(member, model.size), {
        "layers": [{"layers": params["layers"]}],
        "head": head | {"w": np.concatenate([own, head["w"]], axis=1, dtype=head["w"].dtype)},
        "scaling": params["scaling"] | {"x": affine},
    }


def dense_weights(model: jmlp.Ensemble, params: Params) -> tuple[list[HostArray], list[HostArray]]:
    """A plain network's weights and biases in float64, for unscaled rows and scaled targets."""
    kinds = {type(layer) for layer in model.member.layers}
    if model.size > 1 or not kinds <= {layers.Dense, layers.Dropout}:
        raise AttributeError(
            "coefs_ and intercepts_ need one network of dense layers: n_members=1, without "
            "embed_numbers=True or an embedded category. Otherwise use params_ and model_."
        )
    own = jax.tree.map(lambda leaf: np.array(leaf, np.float64)[0], params)
    weights, biases = ([part[name] for part in (*own["layers"], own["head"])] for name in "wb")
    if affine := own.get("scaling", {}).get("x"):
        weights[0] /= affine["scale"][:, None]
        biases[0] -= affine["shift"] @ weights[0]
    return weights, biases
