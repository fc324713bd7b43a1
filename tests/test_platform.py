import jax
import jax.numpy as jnp
import numpy as np
import pytest

from covey.training.cgroups import free_host_memory
from covey.training.machine import jit


@pytest.mark.parametrize("compiler", [jax.jit, jit], ids=["plain", "with our options"])
def test_compiled_arithmetic_matches_numpy(compiler):
    """Some releases of jaxlib get thousands of these rows wrong on a CPU."""
    generator = np.random.default_rng(0)
    matrix, vectors = generator.normal(size=(64, 48)).astype("f"), generator.normal(size=(40_000, 48)).astype("f")
    sums = compiler(jax.vmap(lambda m, v: jnp.sum(m @ v), (None, 0)))(matrix, vectors)
    np.testing.assert_allclose(sums, (vectors.astype(float) @ matrix.T).sum(1), atol=1e-3)


@pytest.mark.parametrize(
    ("membership", "folder", "files"),
    [
        ("0::/jobs/ours", "jobs", {"memory.max": "5000", "memory.current": "3000", "memory.stat": "inactive_file 500"}),
        (
            "4:memory:/unseen",
            "memory",
            {
                "memory.limit_in_bytes": "5000",
                "memory.usage_in_bytes": "3000",
                "memory.stat": "total_inactive_file 500",
            },
        ),
    ],
)
def test_a_containers_limit_counts_as_free_memory(tmp_path, membership, folder, files):
    assert free_host_memory(tmp_path) > 10**8
    for name, text in {
        "proc/self/cgroup": membership,
        **{f"sys/fs/cgroup/{folder}/{k}": v for k, v in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert free_host_memory(tmp_path) == 2500
