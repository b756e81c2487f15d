"""A whole estimator in a file of `jmlp.save`'s format. Loading imports and runs nothing."""

import dataclasses
import json
from typing import Any

import numpy as np

from jmlp import storage
from jmlp.checks import HostArray
from jmlp.sklearn import columns
from jmlp.sklearn.encoding import TableEncoder
from jmlp.sklearn.linear import LinearModel
from jmlp.sklearn.sparse import SparseEncoder
from jmlp.storage import container, specs
from jmlp.storage.container import PathLike

_STATE = storage.RUN + "estimator"  # JSON, in a tensor, as levels may outgrow the header
_PARTS = TableEncoder, SparseEncoder, LinearModel, *columns.Column.__args__
_CLASSES = {part.__name__: part for part in _PARTS}


def save(path: PathLike, name: str, state: dict[str, Any]) -> None:
    """Writes an estimator's attributes. `jmlp.load` finds the networks among them."""
    state, arrays = dict(state), dict[str, HostArray]()
    tensors, record = storage.pack(state.pop("params_"), state.pop("model_"))
    text = json.dumps({name: _describe(value, arrays) for name, value in state.items()})
    arrays[_STATE] = np.frombuffer(text.encode(), np.uint8)
    container.write(path, tensors | arrays, record | {"estimator": name})


def load(path: PathLike, name: str) -> dict[str, Any]:
    """The attributes that `save` wrote for an estimator of the class `name`."""
    tensors, record = container.read(path)
    if "estimator" not in record:
        raise ValueError(f"{path} holds a network but no estimator. Open it with jmlp.load.")
    if record["estimator"] != name:
        raise ValueError(f"{path} holds an {record['estimator']!s:.50}, and not an {name}.")
    params, model = storage.unpack(path, tensors, record)
    try:
        described = json.loads(tensors[_STATE].tobytes())
        state = {key: _build(value, tensors) for key, value in described.items()}
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"Cannot load {path}. Its estimator is invalid: {error!s:.300}") from None
    return state | {"params_": params, "model_": model}


def _describe(value: Any, arrays: dict[str, HostArray]) -> Any:
    """JSON values. Arrays of numbers go into `arrays`."""

    def each(items: Any) -> list[Any]:
        return [_describe(item, arrays) for item in items]

    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple | range):
        return {"list" if isinstance(value, list) else "tuple": each(value)}
    if isinstance(value, dict):
        return {"dict": each(value.items())}
    if isinstance(value, np.ndarray) and container.can_hold(value.dtype):
        arrays[name := f"{_STATE}.{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        return {"objects" if value.dtype == object else "strings": each(value)}
    if isinstance(value, np.random.RandomState):
        return {"random_state": each(value.get_state())}
    if type(value) in _PARTS:
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {type(value).__name__: each(fields.items())}
    return {"function": specs.describe(value)}


def _build(spec: Any, arrays: dict[str, HostArray]) -> Any:
    """The inverse of `_describe`."""
    if not isinstance(spec, dict):
        return spec
    ((tag, content),) = spec.items()
    if tag == "array":
        return arrays[content]
    if tag == "function":
        return specs.build(content)
    items = [_build(item, arrays) for item in content]
    if tag in ("objects", "strings"):
        return np.array(items, object if tag == "objects" else str)
    if tag == "random_state":
        (generator := np.random.RandomState()).set_state(tuple(items))
        return generator
    if tag in _CLASSES:
        return _CLASSES[tag](**dict(items))
    return {"list": list, "tuple": tuple, "dict": dict}[tag](items)
