"""Five real uses of Dirichlet draws, in dirwrap, `jax.random`, NumPy and PyTorch.

Everything on JAX runs inside a user's own plain `jax.jit`. dirwrap is timed a second time with
`COMPILER_OPTIONS`, which the ratios do not use. Every result is checked before it is timed.

Target: 4 times the speed of the fastest peer, in geometric mean.
"""

import functools
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import dirwrap
from benchmarks import peers
from benchmarks.timing import Record, race

OURS, WIDE = "dirwrap", "dirwrap with options"
_PULLS = 1000


class Use(NamedTuple):
    """Each library's idioms are functions of its source of randomness and of the `inputs`."""

    inputs: tuple[np.ndarray, ...]
    is_right: Callable[[np.ndarray], bool]
    on_jax: dict[str, Callable]  # these take a module like `jax.random` first, and then a key
    numpy: dict[str, Callable]
    torch: dict[str, Callable]


def _normalise(gammas: Any) -> Any:
    return gammas / gammas.sum(-1, keepdims=True)


def _torch_dirichlet(torch: Any, alpha: Any) -> Any:
    return torch.distributions.Dirichlet(alpha, validate_args=False).rsample()


def lda(scale: float) -> Use:
    """The topics of a Gibbs sweep: a million tokens of Zipf's law, and a prior of 0.01."""
    rng, words = np.random.default_rng(0), max(int(10_000 * scale), 100)
    rates = 2e4 * _normalise(1 / np.arange(1, words + 1))
    alpha = np.float32(rng.permuted(rng.poisson(rates, (50, words)), axis=1) + 0.01)
    return Use(
        (alpha,),
        lambda topics: np.abs(topics - _normalise(alpha)).max() < 0.02,
        {"dirichlet": lambda random, key, alpha: random.dirichlet(key, alpha)},
        {
            "gamma": lambda rng, alpha: _normalise(rng.standard_gamma(alpha, dtype=np.float32)),
            "dirichlet": lambda rng, alpha: [rng.dirichlet(row) for row in alpha],
        },
        {
            "gamma": lambda torch, alpha: _normalise(torch._standard_gamma(alpha)),
            "dirichlet": _torch_dirichlet,
        },
    )


def vae(scale: float) -> Use:
    """The gradient of a topic model's reconstruction loss: 256 texts, 500 words and 50 topics."""
    rng = np.random.default_rng(0)
    counts = np.float32(rng.poisson(0.2, (256, 500)))
    weights = np.float32(rng.normal(0, 0.1, (2, 500, 50)))

    def on_jax(random: Any, key: jax.Array, weights: jax.Array, counts: jax.Array) -> jax.Array:
        def loss(weights: jax.Array) -> jax.Array:
            topics = random.dirichlet(key, jax.nn.softplus(counts @ weights[0]))
            return -(counts * jax.nn.log_softmax(topics @ weights[1].T)).sum()

        return jax.grad(loss)(weights)

    def on_torch(sample: Callable, torch: Any, weights: Any, counts: Any) -> Any:
        weights = weights.detach().requires_grad_()
        topics = sample(torch, torch.nn.functional.softplus(counts @ weights[0]))
        loss = -(counts * torch.log_softmax(topics @ weights[1].T, -1)).sum()
        return torch.autograd.grad(loss, weights)[0]

    # The draws vary round their mean, and so does the gradient round the one at the mean.
    at_mean = types.SimpleNamespace(dirichlet=lambda key, alpha: _normalise(alpha))
    expected = np.asarray(on_jax(at_mean, jax.random.key(0), weights, counts))
    return Use(
        (weights, counts),
        lambda found: all(
            stats.pearsonr(one.ravel(), other.ravel())[0] > 0.4
            for one, other in zip(found, expected, strict=True)
        ),
        {"dirichlet": on_jax},
        {},
        {
            "gamma": functools.partial(on_torch, lambda t, a: _normalise(t._standard_gamma(a))),
            "dirichlet": functools.partial(on_torch, _torch_dirichlet),
        },
    )


def thompson(scale: float) -> Use:
    """A thousand pulls of a bandit with 100 arms. The result is the posterior's counts."""
    rng = np.random.default_rng(0)
    chances = rng.random(100)
    losses = np.int32(rng.random((_PULLS, 100)) > chances)

    def on_jax(random: Any, key: jax.Array, losses: jax.Array) -> jax.Array:
        def pull(counts: jax.Array, inputs: tuple) -> tuple:
            arm = random.beta(inputs[0], *counts).argmax()
            return counts.at[inputs[1][arm], arm].add(1), None

        return jax.lax.scan(pull, jnp.ones((2, 100)), (jax.random.split(key, _PULLS), losses))[0]

    def loop(sample: Callable, counts: Any, losses: Any) -> Any:
        for lost in losses:
            arm = int(sample(counts).argmax())
            counts[int(lost[arm]), arm] += 1
        return counts

    def torch_beta(torch: Any, counts: Any) -> Any:
        wins, losses = torch._standard_gamma(counts)
        return wins / (wins + losses)

    return Use(
        (losses,),
        lambda counts: (counts.sum(axis=0) - 2) @ chances / _PULLS > 0.8,
        {"beta": on_jax},
        {
            "beta": lambda rng, losses: loop(
                lambda x: rng.beta(x[0], x[1]), np.ones((2, 100)), losses
            )
        },
        {"gamma": lambda t, losses: loop(functools.partial(torch_beta, t), t.ones(2, 100), losses)},
    )


def root_noise(scale: float) -> Use:
    """AlphaZero's noise, of α = 0.03, over the legal moves of 256 games of Go."""
    legal = np.float32(np.random.default_rng(0).random((256, 362)) < 0.7)
    squares = np.mean(1.03 / (0.03 * legal.sum(axis=1) + 1))
    return Use(
        (legal,),
        lambda x: (
            (x * (1 - legal)).max() < 1e-20 and abs((x * x).sum(1).mean() / squares - 1) < 0.1
        ),
        {
            "dirichlet": lambda random, key, legal: random.dirichlet(key, 0.03 * legal),
            "gamma": lambda random, key, x: _normalise(x * random.gamma(key, 0.03, x.shape)),
        },
        {"gamma": lambda rng, x: _normalise(x * rng.standard_gamma(0.03, x.shape, np.float32))},
        {"gamma": lambda t, x: _normalise(x * t._standard_gamma(t.full_like(x, 0.03)))},
    )


def bootstrap(scale: float) -> Use:
    """Forty posterior draws of the mean of 100,000 rows, one at a time to stay in the cache."""
    values = np.float32(np.random.default_rng(0).normal(size=max(int(100_000 * scale), 100)))

    def mean(weights: Any, values: Any) -> Any:
        return weights @ values / weights.sum()

    def on_jax(weigh: Callable) -> Callable:
        return lambda random, key, x: jax.lax.map(
            lambda key: mean(weigh(random, key, x.shape), x), jax.random.split(key, 40)
        )

    def looped(weigh: Callable) -> Callable:
        return lambda source, x: [float(mean(weigh(source, x), x)) for _ in range(40)]

    return Use(
        (values,),
        lambda means: 0.3 < np.mean((means - values.mean()) ** 2) * len(values) < 3,
        {
            "gamma": on_jax(lambda random, key, shape: random.gamma(key, 1.0, shape)),
            # Gamma(1) is exponential, which the peers can draw without a gamma sampler.
            "exponential": on_jax(lambda random, key, shape: random.exponential(key, shape)),
        },
        {
            "gamma": looped(lambda rng, x: rng.standard_gamma(1.0, len(x), np.float32)),
            "exponential": looped(lambda rng, x: rng.standard_exponential(len(x), np.float32)),
        },
        {
            "gamma": looped(lambda torch, x: torch._standard_gamma(torch.ones_like(x))),
            "exponential": looped(lambda torch, x: torch.empty_like(x).exponential_()),
        },
    )


USES = {
    "LDA Gibbs draw": lda,
    "Dirichlet VAE's gradient": vae,
    "Thompson sampling": thompson,
    "masked root noise": root_noise,
    "Bayesian bootstrap": bootstrap,
}


def _approximate() -> Any:
    """`jax.random` with `method="approximate"`, which its Dirichlet sampler does not take."""
    gamma, loggamma, beta = (
        functools.partial(getattr(jax.random, name), method="approximate")
        for name in ("gamma", "loggamma", "beta")
    )

    def dirichlet(key: jax.Array, alpha: jax.Array) -> jax.Array:
        return jax.nn.softmax(loggamma(key, alpha))

    return types.SimpleNamespace(gamma=gamma, beta=beta, dirichlet=dirichlet)


def runs(use: Use) -> Iterator[tuple[tuple[str, str], Callable[[], Any]]]:
    """A run for each library that is installed, and each of its idioms. Ours come first."""
    found = peers.installed(on_gpu=False)
    modules = {OURS: dirwrap.random, WIDE: dirwrap.random, "jax exact": jax.random}
    if found["jax_approximate"]:
        modules["jax approximate"] = _approximate()
    arguments = jax.random.key(0), *map(jnp.asarray, use.inputs)
    for name, module in modules.items():
        options = dirwrap.COMPILER_OPTIONS if name == WIDE else None
        for idiom, function in use.on_jax.items():
            if hasattr(module, idiom):
                jitted = jax.jit(functools.partial(function, module), compiler_options=options)
                yield (name, idiom), lambda f=jitted: jax.block_until_ready(f(*arguments))
    rng = np.random.Generator(np.random.SFC64(0))
    for idiom, function in use.numpy.items():
        yield ("numpy", idiom), functools.partial(function, rng, *use.inputs)
    if found["torch"]:
        import torch

        torch.manual_seed(0)
        tensors = [torch.as_tensor(one) for one in use.inputs]
        for idiom, function in use.torch.items():
            yield ("torch", idiom), functools.partial(function, torch, *tensors)


def measure(name: str, scale: float) -> Record:
    """Each library's milliseconds in its fastest idiom, and the best peer's over dirwrap's."""
    use = USES[name](scale)
    everyone = dict(runs(use))
    for runner, call in everyone.items():
        assert use.is_right(np.asarray(call())), f"{runner} gets the wrong result in {name}"
    ours = sum(library in (OURS, WIDE) for library, _ in everyone)
    times = race(everyone, rounds=10, heats=2, num_ours=ours, rehearse_up_to=0.1)
    best: dict[str, float] = {}
    for (library, _), taken in times.items():
        best[library] = min(1000 * taken, best.get(library, np.inf))
    peer = min(best.keys() - {OURS, WIDE}, key=best.__getitem__)
    return {"use": name, **best, "ratio": best[peer] / best[OURS]}


def run(*, quick: bool, scale: float) -> list[Record]:
    records = [measure(name, scale) for name in (list(USES)[:1] if quick else USES)]
    return [
        *records,
        {"use": "geometric mean", "ratio": stats.gmean([x["ratio"] for x in records])},
    ]
