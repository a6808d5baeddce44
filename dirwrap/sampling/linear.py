"""A linear function with a hand-written transpose. It is dirwrap's only JAX primitive.

With `custom_jvp` alone, JAX gets reverse mode by transposing the tangent's computation, and
transposing a loop stores every step of it. `custom_vjp` avoids that, but has no forward mode. A
`custom_jvp` whose tangent comes from `linear` has both modes, and stores nothing in either.

JAX's `linear_call` is the same idea, but it has no rule for `vmap`, and no derivative in the values
that it holds fixed, which a Hessian needs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
from jax import Array
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from dirwrap._compat import unmapped_aval

Fixed = TypeVar("Fixed")
In = TypeVar("In")
Out = TypeVar("Out")

_Flat = Callable[[Sequence[Array], Sequence[Array]], list[Array]]


class _Map(NamedTuple):
    """Both directions as functions of flat lists, and the types of the forward results."""

    forward: _Flat
    backward: _Flat
    num_fixed: int
    types: tuple[Any, ...]


def linear(
    forward: Callable[[Fixed, In], Out],
    backward: Callable[[Fixed, Out], In],
    fixed: Fixed,
    changes: In,
    *,
    like: Out,
) -> Out:
    """Compute `forward(fixed, changes)`, which is linear in `changes` and has the types of `like`.

    `backward` is the transpose of `forward`. Each is traced later, and only if its direction is
    used, so neither may close over an array. Higher derivatives come from differentiating the two
    functions themselves.
    """
    (held, held_tree), (moved, in_tree), (outs, out_tree) = (
        jax.tree.flatten(tree) for tree in (fixed, changes, like)
    )

    def flat(function: Callable, tree: Any) -> _Flat:
        return lambda held, moved: jax.tree.leaves(
            function(jax.tree.unflatten(held_tree, held), jax.tree.unflatten(tree, moved))
        )

    types = tuple(jax.typeof(out).to_tangent_aval() for out in outs)
    own = _Map(flat(forward, in_tree), flat(backward, out_tree), len(held), types)
    return jax.tree.unflatten(out_tree, _linear_p.bind(*held, *moved, own=own))


def _apply(*operands: Array, own: _Map) -> list[Array]:
    return own.forward(operands[: own.num_fixed], operands[own.num_fixed :])


def _transpose(cotangents: list, *operands: Any, own: _Map) -> list[Array | None]:
    if all(isinstance(one, ad.Zero) for one in cotangents):
        return [None] * len(operands)
    results = own.backward(operands[: own.num_fixed], [*map(ad.instantiate_zeros, cotangents)])
    return [
        result if ad.is_undefined_primal(operand) else None
        for operand, result in zip(operands, [None] * own.num_fixed + results, strict=True)
    ]


def _differentiate(operands: tuple, tangents: tuple, *, own: _Map) -> tuple[list, list]:
    moving = {i: one for i, one in enumerate(tangents) if not isinstance(one, ad.Zero)}

    def call(values: dict[int, Array]) -> list[Array]:
        return _apply(*(values.get(i, operand) for i, operand in enumerate(operands)), own=own)

    _, changes = jax.jvp(call, ({i: operands[i] for i in moving},), (moving,))
    return _linear_p.bind(*operands, own=own), changes


def _batch(operands: Sequence[Array], axes: Sequence[int | None], *, own: _Map) -> tuple:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    cut = own.num_fixed

    def mapped(function: _Flat) -> _Flat:
        return lambda held, moved: jax.vmap(function, ([*axes[:cut]], 0))([*held], moved)

    moved = (
        batching.bdim_at_front(x, axis, size)
        for x, axis in zip(operands[cut:], axes[cut:], strict=True)
    )
    types = tuple(unmapped_aval(size, 0, one) for one in own.types)
    batched = _Map(mapped(own.forward), mapped(own.backward), cut, types)
    return _linear_p.bind(*operands[:cut], *moved, own=batched), [0] * len(types)


_linear_p = core.Primitive("dirwrap_linear")
_linear_p.multiple_results = True
_linear_p.def_impl(_apply)
_linear_p.def_abstract_eval(lambda *operands, own: own.types)
mlir.register_lowering(_linear_p, mlir.lower_fun(_apply))
ad.primitive_transposes[_linear_p] = _transpose
ad.primitive_jvps[_linear_p] = _differentiate
batching.primitive_batchers[_linear_p] = _batch
