"""Programs in TensorFlow Probability's spelling, with NumPy for `tf`."""

import pickle

import numpy as np
import pytest
from scipy import stats

import traceonce as to
from traceonce import prob as tfp

tfd, tfb = tfp.distributions, tfp.bijectors
Root = tfd.JointDistributionCoroutine.Root

EFFECTS = np.array([28, 8, -3, 7, -1, 1, 18, 12], dtype=np.float32)
ERRORS = np.array([15, 10, 16, 11, 9, 11, 10, 18], dtype=np.float32)
X = np.linspace(-1, 3, 12)
Y = 2 * X + np.sin(7 * X)


@tfd.JointDistributionCoroutineAutoBatched
def regression():
    slope = yield Root(tfd.Normal(0.0, 3.0, name="slope"))
    noise = yield tfd.HalfNormal(1.0, name="noise")
    yield tfd.Normal(slope * X, noise, name="y")


def regression_means():
    slope, noise = np.meshgrid(np.linspace(1, 3, 200), np.linspace(0.2, 3, 200))
    density = stats.norm.pdf(Y, slope[..., None] * X, noise[..., None]).prod(-1)
    density *= stats.norm.pdf(slope, 0, 3) * stats.norm.pdf(noise)
    return [np.average(each, weights=density) for each in (slope, noise)]


def test_draws_unpack_and_have_attributes():
    draw = pickle.loads(pickle.dumps(regression)).sample(5, seed=0)
    slope, noise, y = draw
    assert draw.slope is draw["slope"] is slope and draw[:-1]._fields == ("slope", "noise")
    assert np.array_equal(pickle.loads(pickle.dumps(draw)).y, y)
    expected = stats.norm.logpdf(y, slope[:, None] * X, noise[:, None]).sum(1)
    expected += stats.norm.logpdf(slope, 0, 3) + stats.halfnorm.logpdf(noise)
    for found in (regression.log_prob(draw), regression.log_prob(*draw)):
        np.testing.assert_allclose(found, expected)
    again = regression.sample(value=draw._replace(noise=1e-9, y=None))
    np.testing.assert_allclose(again.y, np.outer(slope, X), atol=1e-7)
    inside = to.function(lambda seed: regression.sample(5, seed), strict=True)(0)
    np.testing.assert_allclose(inside.y, y)


def test_named_and_sequential_models():
    parts = [tfd.Normal(np.zeros(2), 1.0, name="m"), lambda m: tfd.Normal(m, 1.0, name="y")]
    m, y = tfd.JointDistributionSequentialAutoBatched(parts).sample(seed=0)
    named = tfd.JointDistributionNamedAutoBatched(dict(zip("my", parts, strict=True)))
    assert named.log_prob({"m": m, "y": y}) == pytest.approx(stats.norm.logpdf([m, y - m]).sum())
    with pytest.raises(ValueError, match=r"If that is one variable.*If it is a batch of models"):
        tfd.JointDistributionSequential(parts).sample()
    with pytest.raises(TypeError, match="takes a dict"):
        tfd.JointDistributionNamedAutoBatched(parts)
    assert "Normal" in dir(tfd) and not hasattr(tfd, "Exp")


@pytest.mark.slow
def test_eight_schools():
    model = tfd.JointDistributionSequential(
        [
            tfd.Normal(loc=0.0, scale=10.0, name="avg_effect"),
            tfd.Normal(loc=5.0, scale=1.0, name="avg_stddev"),
            tfd.Independent(tfd.Normal(np.zeros(8), np.ones(8), name="standard"), 1),
            lambda standard, avg_stddev, avg_effect: tfd.Independent(
                tfd.Normal(
                    loc=avg_effect[..., None] + np.exp(avg_stddev[..., None]) * standard,
                    scale=ERRORS,
                ),
                name="treatment_effects",
                reinterpreted_batch_ndims=1,
            ),
        ]
    )

    def target_log_prob_fn(avg_effect, avg_stddev, standard):
        return model.log_prob((avg_effect, avg_stddev, standard, EFFECTS))

    @to.function(autograph=False, jit_compile=True, strict=True)
    def do_sampling():
        return tfp.mcmc.sample_chain(
            num_results=20_000,
            num_burnin_steps=3000,
            current_state=[np.zeros([]), np.zeros([]), np.ones([8])],
            kernel=tfp.mcmc.HamiltonianMonteCarlo(
                target_log_prob_fn=target_log_prob_fn, step_size=0.2, num_leapfrog_steps=10
            ),
            seed=0,
        )

    (_, avg_stddev, standard), kernel_results = do_sampling()
    assert standard.shape == (20_000, 8)
    assert np.array_equal(kernel_results.is_accepted[1:], np.diff(avg_stddev) != 0)
    grid = np.linspace(-1, 6, 100)
    density = stats.norm.pdf(grid, 5, 1) * [
        stats.multivariate_normal.pdf(EFFECTS, cov=100 + np.diag(ERRORS**2 + np.exp(2 * each)))
        for each in grid
    ]
    assert avg_stddev.mean() == pytest.approx(np.average(grid, weights=density), abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrapped", [lambda f: f, to.function(strict=True)], ids=["plain", "traced"]
)
@pytest.mark.parametrize("step_size", [0.1, [0.1, np.full(4, 0.2)]])
def test_a_pinned_regression_with_a_batch_of_chains(wrapped, step_size):
    def run(y, seed):
        target = regression.experimental_pin(y=y)
        kernel = tfp.mcmc.DualAveragingStepSizeAdaptation(
            tfp.mcmc.TransformedTransitionKernel(
                tfp.mcmc.NoUTurnSampler(target.unnormalized_log_prob, step_size=step_size),
                bijector=target.experimental_default_event_space_bijector(),
            ),
            num_adaptation_steps=400,
            target_accept_prob=0.9,
        )
        return tfp.mcmc.sample_chain(
            500,
            target.sample_unpinned(4, seed=seed),
            kernel=kernel,
            num_burnin_steps=500,
            num_steps_between_results=1,
            trace_fn=lambda _, results: results.inner_results.inner_results.has_divergence,
            seed=seed,
        )

    states, diverged = wrapped(run)(Y, np.int64(0))
    assert states.slope.shape == diverged.shape == (500, 4) and not diverged.any()
    np.testing.assert_allclose([x.mean() for x in states], regression_means(), atol=0.02)
    assert max(tfp.mcmc.potential_scale_reduction(states)) < 1.02
    assert tfp.mcmc.effective_sample_size(states).noise.shape == (4,)
    assert tfp.mcmc.effective_sample_size(states, cross_chain_dims=[1, 1]).noise > 500
    assert regression.sample(value=states).y.shape == (500, 4, 12)


@pytest.mark.slow
def test_windowed_adaptive_nuts():
    start = list(regression.experimental_pin(y=Y).sample_unpinned(4, seed=0))
    options = {"current_state": start, "dual_averaging_kwargs": {"target_accept_prob": 0.97}}
    draws, trace = tfp.mcmc.windowed_adaptive_nuts(
        500, regression, n_chains=4, init_step_size=0.1, seed=0, y=Y, **options
    )
    assert trace["accept_ratio"].mean() > 0.95
    assert tfp.mcmc.potential_scale_reduction(draws, split_chains=True).slope < 1.02
    assert tfp.mcmc.effective_sample_size(draws.slope, filter_beyond_positive_pairs=True).min() > 50
    assert draws.slope.shape == trace["diverging"].shape == (500, 4)
    np.testing.assert_allclose([x.mean() for x in draws], regression_means(), atol=0.02)


def test_the_state_of_a_sampler_has_latent_variables_alone():
    @tfd.JointDistributionCoroutineAutoBatched
    def model():
        top = yield tfd.HalfNormal(1.0, name="top")
        yield tfd.Deterministic(2 * top, name="twice")
        yield tfd.Uniform(np.zeros(2), top, name="below")

    assert model.sample_unpinned(3)._fields == ("top", "below")
    assert model.event_shape == ((), (2,))
    with pytest.raises(ValueError, match="bounds of 'below' depend on other variables"):
        model.experimental_default_event_space_bijector()
    (bijector,) = model.pin(below=[1.0, 2.0]).experimental_default_event_space_bijector()
    assert isinstance(bijector, tfb.Exp)


def test_a_density_that_is_not_summed():
    kernel = tfp.mcmc.NoUTurnSampler(lambda x: -((x - X) ** 2), 0.1)
    with pytest.raises(ValueError, match="For one chain, sum the density"):
        tfp.mcmc.sample_chain(10, 0.0, kernel=kernel)
