"""Work that cannot fit in memory is refused before it allocates."""

import jax
import pytest

import jmlp
from jmlp import heads, memory
from tests.common import KEY, X, Y


def test_a_network_too_large_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"parameters.* GB"):
        jmlp.fit(KEY, jmlp.mlp(3, [10**6, 10**6], heads.Mean()), X, Y)


@pytest.mark.parametrize(
    ("listing", "file"),
    [
        ("0::/pod/job", "pod/memory.max"),
        ("4:cpu,cpuacct:/job\n3:memory:/job", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_a_containers_memory_limit_counts(listing, file, tmp_path, monkeypatch):
    for path, text in ("proc/self/cgroup", listing), (f"sys/fs/cgroup/{file}", "100000000\n"):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(text)
    monkeypatch.setattr(memory, "SYSTEM_ROOT", tmp_path)
    with pytest.raises(ValueError, match=r"but there is 0\.1 GB"):
        jmlp.fit(KEY, jmlp.mlp(3, [2000, 2000], heads.Mean()), X, Y, epochs=1)


def test_the_memory_of_the_chosen_devices_counts(monkeypatch):
    def stats(device):
        return {"bytes_limit": 10**8 if device.id == 2 else 10**10}

    monkeypatch.setattr(type(jax.devices()[0]), "memory_stats", stats)
    model = jmlp.mlp(3, [2000, 2000], heads.Mean())
    with pytest.raises(ValueError, match=r"but there is 0\.1 GB"):
        jmlp.fit(KEY, model, X, Y, epochs=1, devices=jax.devices()[1:3])
