import gc
import weakref

import numpy as np
import pytest

import slimnet as sn
from slimnet import train


def descent(x, g, state, t):
    return x - 0.05 * g


def momentum(x, g, state, t):
    state["v"] = 0.9 * state.get("v", 0) + g
    return x - 0.05 * state["v"]


def nesterov(x, g, state, t):
    state["v"] = 0.9 * state.get("v", 0) + g
    return x - 0.05 * (g + 0.9 * state["v"])


def adam(x, g, state, t):
    state["m"] = 0.5 * state.get("m", 0) + 0.5 * g
    state["v"] = 0.75 * state.get("v", 0) + 0.25 * g * g
    return x - 0.05 * np.sqrt(1 - 0.75**t) / (1 - 0.5**t) * state["m"] / (state["v"] ** 0.5 + 0.1)


def adagrad(x, g, state, t):
    state["sum"] = state.get("sum", 0.1) + g * g
    return x - 0.05 * g / state["sum"] ** 0.5


def rmsprop(x, g, state, t, centered=False):
    state["square"] = 0.9 * state.get("square", 1) + 0.1 * g * g
    state["mean"] = 0.9 * state.get("mean", 0) + 0.1 * g * centered
    spread = (state["square"] - state["mean"] ** 2 + 0.01) ** 0.5
    state["v"] = 0.5 * state.get("v", 0) + 0.05 * g / spread
    return x - state["v"]


RULES = {
    "descent": (lambda: train.GradientDescentOptimizer(0.05), descent),
    "momentum": (lambda: train.MomentumOptimizer(0.05, 0.9), momentum),
    "nesterov": (lambda: train.MomentumOptimizer(0.05, 0.9, use_nesterov=True), nesterov),
    "adam": (lambda: train.AdamOptimizer(0.05, 0.5, 0.75, 0.1), adam),
    "adagrad": (lambda: train.AdagradOptimizer(0.05), adagrad),
    "rmsprop": (lambda: train.RMSPropOptimizer(0.05, 0.9, 0.5, 0.01), rmsprop),
    "centered": (
        lambda: train.RMSPropOptimizer(0.05, 0.9, 0.5, 0.01, centered=True),
        lambda *arguments: rmsprop(*arguments, centered=True),
    ),
}


def started():
    session = sn.Session()
    session.run(sn.global_variables_initializer())
    return session


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rule", RULES)
def test_a_hundred_clipped_steps_follow_the_formula(rule, dtype):
    create, formula = RULES[rule]
    rng = np.random.default_rng(0)
    expected, state = rng.normal(size=37).astype(dtype).astype(float), {}
    x, target = sn.Variable(expected.astype(dtype)), sn.placeholder(dtype, [37])
    grads, _ = sn.clip_by_global_norm(sn.gradients(sn.reduce_sum((x - target) ** 2), [x]), 14.0)
    step = create().apply_gradients(zip(grads, [x], strict=True))
    session = started()
    for t in range(1, 101):
        goal = rng.normal(size=37).astype(dtype)
        session.run(step, {target: goal})
        g = 2 * (expected - goal)
        expected = formula(expected, g * min(1, 14 / np.linalg.norm(g)), state, t)
    # Adam's powers of its betas are float32 at any type.
    tolerance = 2e-5 if dtype == "float32" else 1e-7 if rule == "adam" else 1e-12
    np.testing.assert_allclose(session.run(x), expected, atol=tolerance, rtol=0)
    assert "+scale" in session.explain(step, {target: goal})


def test_the_rate_and_the_loss_are_those_from_before_the_step():
    x, step = sn.Variable(8.0), train.get_or_create_global_step()
    loss = 2 * x
    update = train.GradientDescentOptimizer(sn.cast(step + 1, sn.float32)).minimize(loss, step)
    session = started()
    assert [session.run([loss, update])[0] for _ in range(3)] == [16, 12, 4]
    assert session.run([x, step]) == [-4, 3]


def test_a_rate_may_be_fed_at_another_type_or_come_from_a_function():
    x, y = sn.Variable(np.float64(1)), sn.Variable(1.0)
    rate = sn.placeholder(sn.float32, [])
    update = train.MomentumOptimizer(lambda: rate, 0).minimize(x + sn.cast(y, sn.float64))
    session = started()
    session.run(update, {rate: 0.25})
    assert session.run([x, y]) == [0.75, 0.75]


def test_variables_outside_the_loss_or_the_list_get_no_update_and_no_slot():
    used, unused, unlisted = (sn.Variable(1.0) for _ in range(3))
    optimizer = train.MomentumOptimizer(0.5, 0.9)
    update = optimizer.minimize(used * unlisted, var_list=[used, unused, used])
    session = started()
    session.run(update)
    assert session.run([used, unused, unlisted]) == [0.5, 1, 1]
    assert optimizer.variables() == [optimizer.get_slot(used, "momentum")]
    assert not optimizer.variables()[0].trainable


def test_two_updates_of_one_optimizer_share_their_slots():
    x = sn.Variable(0.0)
    optimizer = train.MomentumOptimizer(1.0, 0.5)
    first, second = optimizer.minimize(4 * x), optimizer.minimize(1 * x)
    session = started()
    session.run(first)
    session.run(second)
    assert session.run(x) == -4 - 3


def test_one_optimizer_serves_many_graphs_and_keeps_none_alive():
    optimizer, graphs = train.AdamOptimizer(0.5), []
    for _ in range(3):
        with sn.Graph().as_default() as graph:
            x = sn.Variable(1.0, name="x")
            update = optimizer.minimize(3 * x)
            with started() as session:
                session.run(update)
                assert session.run(x) == pytest.approx(0.5, abs=1e-5)
            assert len(optimizer.variables()) == 4
        graphs.append(weakref.ref(graph))
    del graph, x, update, session
    gc.collect()
    assert [graph() for graph in graphs] == [None] * 3


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda o, x: o.minimize(sn.constant(1.0)), ValueError, "No gradients.*ignores x"),
        (lambda o, x: o.minimize(x, var_list=[]), ValueError, "No variables"),
        (lambda o, x: o.apply_gradients([]), ValueError, "No variables"),
        (lambda o, x: o.apply_gradients([(x, x * 1)]), TypeError, "updates variables"),
        (lambda o, x: o.apply_gradients([([1.0], x)]), ValueError, "update_x"),
        (lambda o, x: o.apply_gradients([(1, sn.Variable(1))]), ValueError, "float32 and float64"),
        (lambda o, x: o.minimize(x, gate_gradients=7), ValueError, "gate_gradients"),
        (lambda o, x: o.minimize(sn.cast(x, sn.int32)), ValueError, "a loss is float32"),
        (lambda o, x: train.AdagradOptimizer(1.0, 0.0), ValueError, "must be positive"),
        (lambda o, x: train.MultitaskOptimizerWrapper("adam"), TypeError, "Optimizer"),
    ],
)
def test_misuse_is_refused_with_its_cause(build, error, message):
    with pytest.raises(error, match=message):
        build(train.GradientDescentOptimizer(1.0), sn.Variable([1.0, 2.0], name="x"))


class NormalizedMomentum(train.Optimizer):
    """Divides by zero on a gradient of zeros, and counts its updates in one shared variable."""

    def __init__(self):
        super().__init__(False, "Normalized")

    def _create_slots(self, var_list):
        self.count = self._create_non_slot_variable(0, "count", var_list[0])
        for var in var_list:
            self._zeros_slot(var, "velocity", self._name)

    def _apply_dense(self, grad, var):
        velocity = self.get_slot(var, "velocity")
        moved = var.assign_sub(velocity.assign(0.5 * velocity + grad / sn.global_norm([grad])))
        return sn.group(moved, self.count.assign_add(1))


class DecayingAdam(train.AdamOptimizer):
    def _apply_dense(self, grad, var):
        with sn.control_dependencies([var.assign(0.9 * var)]):
            return super()._apply_dense(grad, var)


class Delegating(train.Optimizer):
    def __init__(self):
        super().__init__(False, "Delegating")
        self.inner = train.MomentumOptimizer(0.1, 0.9)

    def apply_gradients(self, grads_and_vars, global_step=None, name=None):
        return self.inner.apply_gradients(grads_and_vars, global_step, name)


@pytest.mark.parametrize(
    "create", [*(rule[0] for rule in RULES.values()), NormalizedMomentum, DecayingAdam, Delegating]
)
@pytest.mark.parametrize("zero_by", ["gradient", "factor"])
def test_zero_gradient_leaves_the_variable_and_its_slots_alone(create, zero_by):
    busy, idle, plain = (sn.Variable(np.ones(19, "f"), name=x) for x in ("busy", "idle", "plain"))
    grad, idle_grad = sn.placeholder(sn.float32, [19]), sn.placeholder(sn.float32, [19])
    factor, step = sn.placeholder(sn.float32, []), train.create_global_step()
    wrapper = train.MultitaskOptimizerWrapper(create())
    update = wrapper.apply_gradients([(idle_grad * factor, idle), (grad, busy)], step)
    reference = create().apply_gradients([(grad, plain)])
    session, one_entry = started(), np.eye(19)[18]

    def run(idle_value, scale):
        session.run([update, reference], {grad: one_entry, idle_grad: idle_value, factor: scale})
        return np.array(session.run(sn.global_variables("idle")))

    before = run(one_entry, 1)
    np.testing.assert_array_equal(before[0], session.run(plain))
    after = run(-0.0 * one_entry, 1) if zero_by == "gradient" else run(one_entry, 0)
    assert after.tobytes() == before.tobytes()
    np.testing.assert_array_equal(*session.run([busy, plain]))
    assert session.run(step) == 2
    assert np.isnan(run(np.nan * one_entry, 1)[0]).all()
    if create is NormalizedMomentum:
        assert session.run(wrapper.count) == 5


def test_the_wrapper_shares_slots_with_an_optimizer_that_it_does_not_change():
    first, second = sn.Variable([1.0, 2.0]), sn.Variable([3.0, 4.0])
    large, small, zero = (sn.constant([size, size]) for size in (0.1, 0.01, 0.0))
    inner = train.MomentumOptimizer(learning_rate=2.0, momentum=0.9)
    wrapper = train.MultitaskOptimizerWrapper(inner)
    both, one, neither = (
        wrapper.apply_gradients(zip(grads, [first, second], strict=True))
        for grads in ([large, small], [zero, small], [zero, zero])
    )
    unwrapped = inner.apply_gradients([(zero, first)])
    assert wrapper.get_slot_names() == ["momentum"]
    slots = [wrapper.get_slot(variable, "momentum") for variable in (first, second)]
    assert slots[0].get_shape() == first.get_shape()
    session = started()
    session.run(both)
    np.testing.assert_allclose(session.run([first, second]), [[0.8, 1.8], [2.98, 3.98]], 1e-6)
    for update, velocities in (
        (one, [0.1, 0.019]),
        (neither, [0.1, 0.019]),
        (unwrapped, [0.09, 0.019]),
    ):
        session.run(update)
        np.testing.assert_allclose(np.transpose(session.run(slots)), [velocities] * 2, 1e-6)


def test_an_average_follows_the_updated_variable_and_restores_in_its_place(tmp_path):
    x, other = sn.Variable(10.0, name="x"), sn.Variable(3, False, name="other")
    averages = train.ExponentialMovingAverage(0.75)
    with sn.control_dependencies([x.assign_add(4.0)]):
        update = averages.apply()
    session = started()
    session.run(update)
    session.run(update)
    assert session.run([x, averages.average(x)]) == [18, 0.75 * 11 + 0.25 * 18]
    assert averages.variables_to_restore() == {"x/ExponentialMovingAverage": x, "other": other}
    prefix = train.Saver().save(session, tmp_path / "model")

    with sn.Graph().as_default(), sn.Session() as session:
        x = sn.Variable(0.0, name="x")
        names = train.ExponentialMovingAverage(0.75).variables_to_restore()
        train.Saver(names).restore(session, prefix)
        assert session.run(x) == 12.75


def test_an_average_starts_from_the_same_random_draw_as_its_variable():
    x = sn.Variable(sn.random_normal([5]))
    averages = train.ExponentialMovingAverage(0.9)
    averages.apply([x])
    np.testing.assert_array_equal(*started().run([x, averages.average(x)]))


@pytest.mark.parametrize(
    ("options", "expected"), [({}, 0.5), ({"zero_debias": True}, 5), ({"num_updates": 0}, 4.5)]
)
def test_the_average_of_a_tensor_starts_at_zero(options, expected):
    value, averages = sn.constant(5.0), train.ExponentialMovingAverage(0.9, **options)
    update = averages.apply([value])
    session = started()
    session.run(update)
    assert session.run(averages.average(value)) == pytest.approx(expected)
