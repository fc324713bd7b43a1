"""From outside environments and spaces to arrays, and back. Only `jaxmarl` and `as_pettingzoo` import JAX."""
