"""A user's program with every kind of object that pickles. It runs on every release.

Each of `CASES` makes an object, and says how to use it. Add cases, but never change one that a kept
file has. To keep a release's pickles, copy that release and this folder somewhere else, and run
there: `PYTHONPATH=RELEASE/src:TESTS python -c "import pickled; pickled.write()"`. Then delete the
copies, so that, as on a user's machine, the pickled code cannot find its source.
"""

import importlib
import lzma
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import scipy.special
from support import saved_models

import traceonce as to
from traceonce import Variable, grad, nn, prob
from traceonce.prob import HalfNormal, Normal

HERE = Path(__file__).parent
X = np.array([[1.0, -2.0], [3.0, 0.5]])
ROWS = to.TensorSpec((None, 2), np.float64)
TRIANGLE = np.array([[1.0, 0.0], [0.6, 0.8]])
CASES = {}


def case(name, make, use):
    CASES[name] = make, use


def call(*args):
    return lambda function: function(*args)


def public_names():
    """Each public class and function, by its full name."""
    paths = ["", ".data", ".lookup", ".nn", ".prob", ".prob.bijectors", ".random", ".strings"]
    paths += [f".nn.{name}" for name in ("activations", "initializers", "losses", "optimizers")]
    modules = [importlib.import_module(f"traceonce{path}") for path in paths]
    found = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    return {name: value for name, value in found.items() if callable(value)}


# Small things.


def taped(tape, variable):
    with tape:
        total = (variable * variable).sum()
    return tape.gradient(total, variable), tape.gradient(total, variable)


def raised(function, *args):
    try:
        function(*args)
    except Exception as error:
        return error


for kind in [
    *(to.ArgumentError, to.CheckError, to.LoadError, to.SaveError, to.TraceError),
    *(to.RetracingWarning, prob.DivergenceWarning),
]:
    case(kind.__name__, lambda k=kind: k("why"), lambda e, k=kind: (type(e) is k, str(e)))
case(
    "raised TraceError",
    lambda: raised(concrete(lambda x: to.data.Dataset.from_tensor_slices(x))),
    lambda error: isinstance(error, to.TraceError),
)
case("TensorSpec", lambda: to.TensorSpec(("n", None, 2), bytes, "words"), repr)
case("UnconnectedGradients", lambda: to.UnconnectedGradients("zero"), str)
case("GradientTape", lambda: to.GradientTape(persistent=True), lambda t: taped(t, Variable(X)))
case("watch", lambda: to.watch(X), np.asarray)
case("stats", to.stats, lambda stats: stats.traces >= 0)
case("supported", lambda: type(to.supported())(["numpy.sum"]), lambda names: np.sum in names)
case("profile", lambda: to.profile(np.exp, X), lambda p: "ms a call" in repr(p))
case(
    "public functions",
    lambda: {name: f for name, f in public_names().items() if not isinstance(f, type)},
    lambda found: all(public_names()[name] is f for name, f in found.items()),
)
case(
    "public classes",
    lambda: {name: kind for name, kind in public_names().items() if isinstance(kind, type)},
    lambda found: all(public_names()[name] is kind for name, kind in found.items()),
)


# Variables and modules.


class Tagged(to.Variable):
    pass


class Pair(NamedTuple):
    first: Any
    second: Any


class Counter(to.Module):
    def __init__(self):
        self.total, self.itself = to.Variable(np.ones(2), name="total"), self
        self.parts = {"again": [self.total], "inner": to.Module("inner")}

    @to.function
    def add(self, x):
        return self.total.assign_add(x.sum(0)) * 1


def counts(module):
    return module.add(X), module.add(X), module.parts["again"][0], module.itself is module


def notebook_module():
    class Scale(to.Module):
        def __init__(self):
            self.gain = Variable(3.0)

        @to.function
        def __call__(self, x):
            return x * self.gain

    return Scale()


case("Variable", lambda: to.Variable(X, False, "x"), repr)
case("subclass of Variable", lambda: Tagged(2), lambda v: (type(v) is Tagged, v.assign_add(1)))
case("Module", Counter, counts)
case("method", lambda: Counter().add, call(X))
case("class by value", notebook_module, call(X))


# Functions.


class Cube(to.Primitive):
    def shape(self, x):
        return x.shape, x.dtype

    def evaluate(self, x):
        return x**3

    def jvp(self, args, result, tangents):
        return 3 * args[0] ** 2 * tangents[0]


class TooLarge(ValueError):
    pass


@to.function
def named(x):
    return x + 1


@to.custom_gradient
def named_rule(x):
    return x * 2, lambda upstream: upstream * 5


def energy(x):
    return np.sum(np.sin(x) * x)


def with_jvp():
    doubled = to.custom_jvp(lambda x: x * 2)
    doubled.defjvp(lambda primals, tangents: (primals[0] * 2, tangents[0] * 7))
    return doubled


def with_gradient():
    return to.custom_gradient(lambda x: (x * 2, lambda upstream: upstream * 5))


def slope(function):
    return function(X), to.grad(lambda x: function(x).sum())(X)


def sharing(wrap):
    weight = to.Variable([2.0, 3.0])
    return weight, wrap(to.function(lambda x, k=2: {"y": x * weight * k}))


def follows(pair):
    return pair[1](X), pair[0].assign([0.0, 1.0]), pair[1](X)


def checked(x):
    if x.sum() > 100:
        raise TooLarge("far too large")
    return Pair(x[x > 0], [value for value in x[0] if value > 0])


def checks(function):
    error = raised(function, X * 100)
    return function(X), type(function(X)) is Pair, type(error) is TooLarge


def concrete(body, *specs):
    return lambda: to.function(body).get_concrete_function(*specs or [ROWS])


def reloaded(value):
    with tempfile.TemporaryDirectory() as folder:
        to.save(value, path := Path(folder, "saved.tonce"))
        return to.load(path)


def loaded_module():
    module = Counter()
    module.add(X)
    module.optimizer, module.rng, module.unsaved = nn.Adam(), to.random.Generator(1), [np.tanh]
    module.pair = to.function(lambda x, f=np.tanh: Pair(f(x), None))
    module.pair(X)
    return reloaded(module)


case("function by name", lambda: named, lambda function: function is named)
case("function of a ufunc", lambda: to.function(np.square, input_signature=[ROWS]), call(X))
case("function with options", lambda: to.function(energy, jit_compile=False), call(X))
case("closure", lambda: sharing(lambda function: function), follows)
case("lambda with to", lambda: to.function(lambda x: to.grad(energy)(nn.relu(x))), call(X))
case(
    "lambda with imported names",
    lambda: to.function(lambda x: grad(energy)(x) + Normal(0.0, 1.0).log_prob(x) + named(x)),
    call(X),
)
for transform in (to.grad, to.value_and_grad, to.jacobian, to.hessian, to.laplacian, to.vmap):
    case(transform.__name__, lambda t=transform: t(energy), call(X))
case("function of grad", lambda: to.function(to.vmap(to.grad(energy))), call(X))
case("pullback", lambda: to.vjp(np.sin, X)[1], call(X))
case("unflatten", lambda: to.flatten({"a": X, "b": 1.0})[1], call(np.arange(5.0)))
case("custom_gradient by name", lambda: named_rule, slope)
case("custom_gradient", with_gradient, slope)
case("custom_jvp", with_jvp, slope)
case("function of a custom rule", lambda: to.function(with_gradient()), slope)
case("Primitive", Cube, slope)
case("concrete", lambda: sharing(lambda function: function.get_concrete_function(ROWS)), follows)
case("concrete with classes", concrete(checked), checks)
case("concrete with a Primitive", concrete(lambda x: Cube()(x)), slope)
case("concrete with custom rules", concrete(lambda x: with_jvp()(named_rule(x))), slope)
case("concrete with a callback", concrete(lambda x: to.numpy_function(np.tanh, [x], x)), call(X))
case(
    "concrete with a callback of any size",
    concrete(lambda x: to.numpy_function(np.unique, [x], to.TensorSpec([None], np.float64))),
    call(X),
)
case(
    "concrete with a distribution",
    concrete(lambda x: prob.Gamma(np.exp(x), scipy.special.gamma(x * x))),
    lambda function: function(X).mean(),
)
case(
    "concrete with a choice",
    concrete(lambda x: (x if x.sum() > 0 else None, {1})),
    lambda f: repr(f(X)),
)
case(
    "concrete with strings",
    concrete(lambda s, end: np.where(s == "a", end, s), np.array(["a", "b"]), "end"),
    lambda function: function(np.array(["b", "a"]), "end").tolist(),
)
case(
    "loaded with every op",
    lambda: to.load(HERE / "format-1.tonce"),
    lambda loaded: [function(x := np.eye(4, 3) + 0.1, x[::-1]) for function in loaded.values()],
)
case(
    "loaded module",
    loaded_module,
    lambda m: (counts(m), m.pair(X).first, m.rng.random(), repr(m.unsaved), list(m.signatures)),
)
case(
    "loaded signature",
    lambda: reloaded(concrete(energy)()).signatures["serving_default"],
    lambda signature: signature(x=X),
)


def replayed(name):
    calls = saved_models.expected(name)
    return lambda model: [model.signatures[x["signature"]](**x["inputs"]) for x in calls]


for model in ("objects", "session"):
    case(
        f"SavedModel {model}",
        lambda m=model: to.load(saved_models.folder(m), "serve"),
        replayed(model),
    )


# Layers, losses and optimisers.


class Custom(nn.Model):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(2, "tanh", seed=0)

    def call(self, x):
        return self.dense(x) + x


def inputs(rank):
    shape = (2, *[4] * (rank - 2), 2)
    return np.cos(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)


def layer_case(kind, rank, *args, x=None):
    x = inputs(rank) if x is None else x

    def make():
        (layer := kind(*args, seed=0))(x)
        return layer

    case(kind.__name__, make, lambda layer: (layer(x), layer.variables, layer.name[:3]))


for rank, rows in {
    2: [
        *[(nn.Activation, "gelu"), (nn.Dense, 3, "relu"), (nn.Dropout, 0.5), (nn.Reshape, (2, 1))],
        *[(nn.BatchNormalization,), (nn.LayerNormalization,)],
        *[(nn.LeakyReLU,), (nn.ReLU, 0.5), (nn.Softmax,)],
    ],
    3: [
        *[(nn.Conv1D, 2, 2), (nn.AveragePooling1D,), (nn.MaxPooling1D,), (nn.Flatten,)],
        *[(nn.GlobalAveragePooling1D,), (nn.GlobalMaxPooling1D,)],
    ],
    4: [
        *[(nn.Conv2D, 2, 2), (nn.Conv2DTranspose, 2, 2), (nn.DepthwiseConv2D, 2)],
        *[(nn.AveragePooling2D,), (nn.MaxPooling2D,), (nn.ZeroPadding2D,)],
        *[(nn.GlobalAveragePooling2D,), (nn.GlobalMaxPooling2D,)],
    ],
    5: [(nn.Conv3D, 1, 2)],
}.items():
    for kind, *args in rows:
        layer_case(kind, rank, *args)
layer_case(nn.Embedding, 2, 3, 2, x=np.array([2, 0]))


def sequential(seed=0):
    model = nn.Sequential(
        [nn.Dense(3, seed=seed), nn.BatchNormalization(), nn.Dropout(0.5, seed=1)]
    )
    model(inputs(2), training=True)
    return model


def saved_weights():
    with tempfile.TemporaryDirectory() as folder:
        sequential().save_weights(path := Path(folder, "weights.safetensors"))
        return path.read_bytes()


def load_weights(data):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "weights.safetensors")).write_bytes(data)
        (model := sequential(seed=5)).load_weights(path)
    return model.variables


case("Sequential", sequential, lambda model: model(inputs(2), training=True))
case("weights", saved_weights, load_weights)
case("subclass of Model", Custom, call(inputs(2)))
case("Layer", lambda: nn.Layer(name="bare"), lambda layer: layer.name)
case("Model", lambda: nn.Model(name="bare"), lambda layer: layer.name)
for name in nn.initializers.__all__:
    if name not in ("Initializer", "get"):
        kind = getattr(nn.initializers, name)
        case(name, lambda k=kind: nn.initializers.get(k, seed=3), call((2, 3)))
for kind in (nn.BinaryCrossentropy, nn.CategoricalCrossentropy, nn.Huber):
    case(kind.__name__, lambda k=kind: k(True), call(np.eye(2), X))
for kind in (nn.MeanAbsoluteError, nn.MeanSquaredError):
    case(kind.__name__, lambda k=kind: k("sum"), call(np.eye(2), X))
case(
    "SparseCategoricalCrossentropy", lambda: nn.SparseCategoricalCrossentropy(True), call([1, 0], X)
)


def decay(step):
    return 0.1 / (1 + step)


def step(pair):
    pair[0].apply_gradients([(X, pair[1])])
    return pair[1], pair[0].variables


def trained(optimizer):
    step(pair := (optimizer, to.Variable(X)))
    return pair


case("SGD", lambda: trained(nn.SGD(decay, momentum=0.9, clipnorm=1.0)), step)
case("Adam", lambda: trained(nn.Adam(0.5, amsgrad=True)), step)
case("AdamW", lambda: trained(nn.AdamW()), step)


# Generators, tables and datasets.


def used_generator():
    (generator := to.random.Generator(3)).random()
    return generator


def numbers():
    return range(5)


def is_even(number):
    return number % 2 == 0


Dataset, pairs = to.data.Dataset, to.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2])
case("Generator", used_generator, lambda generator: generator.normal(size=2))
case("KeyValueTensorInitializer", lambda: pairs, lambda found: found == pairs)
case("StaticHashTable", lambda: to.lookup.StaticHashTable(pairs, 0), lambda t: t[["b", "c"]])
case("table of integers", lambda: to.lookup.StaticHashTable([7], ["a"], ""), lambda t: t[[7, 8]])
case("Dataset", lambda: Dataset.from_tensor_slices(X).map(np.negative), list)
case("batches", lambda: Dataset.from_tensor_slices({"x": X}).map(lambda r: -r["x"]).batch(2), list)
case("shuffled", lambda: Dataset.from_tensor_slices(X).repeat(3).shuffle(4, 0).batch(2), list)
case("range", lambda: Dataset.range(9).skip(1).filter(is_even).take(3).batch(2), list)
case("generated", lambda: Dataset.from_generator(numbers).map(np.square).prefetch(2), list)
case(
    "bound methods by cloudpickle",
    lambda: [*(CASES[x][0]() for x in ("fetched", "range", "shuffled")), lambda: 1],
    lambda found: [*map(list, found[:3])],
)
case("fetched", lambda: Dataset.from_tensor_slices(X).map(np.negative).skip(1), list)


# Distributions, bijectors, models and fits.


def density(distribution):
    draw = distribution.sample(seed=0)
    return draw, distribution.log_prob(draw)


DISTRIBUTIONS = []
for kind, *args in [
    *[(prob.Bernoulli, 0.3), (prob.Beta, 2.0, 3.0), (prob.Binomial, 5, 0.3), (prob.Categorical, X)],
    *[(prob.Cauchy, 0.0, 1.0), (prob.CholeskyLKJ, 2, 1.5), (prob.Deterministic, 1.0)],
    *[(prob.Dirichlet, [1.0, 2.0]), (prob.Exponential, 2.0), (prob.Gamma, 2.0, 3.0)],
    *[(prob.HalfCauchy, 0.0, 1.0), (prob.HalfNormal, 2.0), (prob.InverseGamma, 2.0, 3.0)],
    *[(prob.Laplace, 0.0, 1.0), (prob.LogNormal, 0.0, 1.0), (prob.NegativeBinomial, 3.0, 0.3)],
    *[(prob.Normal, to.Variable(1.0), 2.0), (prob.Poisson, 2.0), (prob.StudentT, 3.0, 0.0, 1.0)],
    *[(prob.Uniform, 1.0, 2.0), (prob.MultivariateNormalTriL, X[0], TRIANGLE)],
    *[(prob.Independent, Normal(X, 1.0), 1), (prob.Sample, Normal(0.0, 1.0), 3)],
    (prob.MixtureSameFamily, prob.Categorical(X[0]), Normal(X[1], 1.0)),
    (prob.TransformedDistribution, Normal(0.0, 1.0), prob.Exp()),
]:
    DISTRIBUTIONS.append(kind(*args))
    case(kind.__name__, lambda k=kind, a=args: k(*a), density)
case("function of a method", lambda: to.function(Normal(0.0, 1.0).log_prob), call(X))
case("Flat", lambda: prob.Flat(2, low=0.0), lambda flat: flat.log_prob(X[1]))
case("Factor", lambda: prob.Factor(-1.5, name="penalty"), repr)
for kind, *args in [
    *[(prob.Ascending,), (prob.CorrelationCholesky,), (prob.Exp,), (prob.Identity,), (prob.Log,)],
    *[(prob.IteratedSigmoidCentered,), (prob.SoftmaxCentered,), (prob.Softplus, 2.0), (prob.Tanh,)],
    *[(prob.Scale, 2.0), (prob.ScaleMatvecTriL, np.eye(3)), (prob.Shift, 1.0), (prob.Sigmoid,)],
    *[(prob.Chain, [prob.Exp(), prob.Shift(1.0)]), (prob.Invert, prob.Scale(2.0))],
]:
    case(kind.__name__, lambda k=kind, a=args: k(*a), lambda b: b.forward(np.arange(1.0, 4.0)))
case(
    "supports",
    lambda: [x.support for x in DISTRIBUTIONS] + [prob.Flat(2, bijector=prob.Ascending()).support],
    lambda supports: [each.is_discrete for each in supports],
)


@prob.JointDistribution
def regression(x):
    gain = yield Normal(0.0, 1.0, name="gain")
    noise = yield HalfNormal(1.0, name="noise")
    yield prob.Normal(gain * x, noise, name="y")


def review(fit):
    return fit.r_hat(), fit.summary()[:20], fit.divergences


SHORT = {"draws": 8, "warmup": 8, "chains": 2, "seed": 0, "progress_bar": False}
case("JointDistribution", lambda: regression(X[0]).pin(y=X[1]), density)
case(
    "JointDistribution of a dict",
    lambda: prob.JointDistribution({"a": Normal(0.0, 1.0), "b": lambda a: Normal(a, 1.0)}),
    density,
)
case(
    "Fit",
    lambda: prob.sample_posterior(regression(X[0]).pin(y=X[1]), **SHORT),
    lambda fit: (review(fit), fit.log_likelihood(), fit.posterior_predictive(seed=0)),
)
case("Fit of a density", lambda: prob.sample_chain(lambda x: -(x @ x), X[0], **SHORT), review)
case("summary", lambda: CASES["Fit of a density"][0]().summary(), lambda text: repr(text)[:20])


def dumps(value):
    """By cloudpickle only where `pickle` cannot."""
    try:
        return pickle.dumps(value)
    except (AttributeError, pickle.PicklingError):
        return cloudpickle.dumps(value)


def plain(answer):
    """A flat list of arrays, which opens without traceonce."""
    if isinstance(answer, dict):
        return plain(list(answer.items()))
    if isinstance(answer, list | tuple):
        return [array for each in answer for array in plain(each)]
    return [np.array(answer)]


def write():
    """Write the pickles with the release's own answers, and the list of names that they hold."""
    pickles = {name: dumps(make()) for name, (make, _) in CASES.items()}
    names = set()
    sys.addaudithook(lambda event, args: event == "pickle.find_class" and names.add(args))
    # cloudpickle imports a module that some code refers to, and the code then takes names from it.
    names.add((to.flatten.__globals__["nests"].__name__, "unflatten"))
    kept = {name: (x, plain(CASES[name][1](pickle.loads(x)))) for name, x in pickles.items()}
    contents = {"python": sys.version_info[:2], "cases": kept}
    version = importlib.import_module("traceonce._version").__version__
    (HERE / f"{version}.pickles.xz").write_bytes(lzma.compress(pickle.dumps(contents)))
    # A graph can hold any op that has a kind, and any of our errors can reach a user.
    op = concrete(energy)().graph.results[0].op
    classes = [*op.kinds.values(), *to.TraceError.__base__.__subclasses__(), type(named)]
    names |= {(each.__module__, each.__qualname__) for each in classes}
    lines = sorted(f"{module} {name}\n" for module, name in names if module.startswith("traceonce"))
    (HERE / f"{version}.names.txt").write_text("".join(lines))
