"""States, on a model whose output is the sum of all the steps that it was given."""

import copy
from concurrent.futures import ThreadPoolExecutor

import migx
import numpy as np
import pytest


@pytest.fixture(scope="module")
def session(build):
    graph = """
        model (float[rows, seen] past, float[rows, steps] x)
            => (float[rows, total] present, float[rows, 1] sum, float[rows, steps] last) {
            present = Concat<axis = 1>(past, x)
            axes = Constant<value = int64[1] {1}>()
            sum = ReduceSum(present, axes)
            last = Neg(x)
        }
    """
    return migx.Session(build(graph, "--state", "auto"))


def add(session, state, steps):
    (sums,) = session.run(["sum"], {"x": steps}, state=state)
    return sums.ravel().tolist()


def test_the_state_is_no_input_or_output(session):
    assert [port.name for port in session.get_inputs()] == ["x"]
    assert [port.name for port in session.get_outputs()] == ["sum", "last"]


def test_each_kind_of_run_advances_a_state(session):
    state, feed = session.new_state(), {"x": [[1, 2]]}
    last, total, again = session.run(["last", "sum", "last"], feed, state=state)
    assert (last.tolist(), total.item(), again.tolist()) == ([[-1, -2]], 3, [[-1, -2]])
    assert session.run_on_device(["sum"], feed, state=state)[0].numpy().item() == 6
    arrays = {"sum": np.zeros(1, np.float32), "last": np.zeros(2, np.float32)}
    assert list(session.run_into(arrays, feed, state=state)) == ["sum", "last"]
    assert (arrays["sum"].item(), state.length) == (9, 6)


def test_copy_truncate_reorder_and_reset(session):
    state = session.new_state()
    add(session, state, [[1, 2, 4], [10, 20, 40]])
    copies = [state.copy(), copy.copy(state), copy.deepcopy(state)]
    state.truncate(np.int64(2))
    state.reorder(np.array([1, 1, 0]))
    assert add(session, state, [[100], [200], [300]]) == [130, 230, 303]
    assert [add(session, other, [[1], [1]]) for other in copies] == [[8, 71]] * 3
    state.reset()
    assert (state.length, add(session, state, [[5]])) == (0, [5])


def test_wrong_uses_leave_the_state_whole(session, bundle):
    state = session.new_state()
    add(session, state, [[1]])
    for wrong, message in [
        (lambda: add(session, None, [[1]]), "needs a state"),
        (lambda: add(session, {}, [[1]]), "found a dict"),
        (lambda: add(session, state, [[1], [2]]), "disagree"),
        (lambda: state.truncate(-1), "at least 0"),
        (lambda: state.reorder([1]), "found row 1"),
        (lambda: migx.Session(bundle).new_state(), "--state"),
    ]:
        with pytest.raises(migx.ArgumentError, match=message):
            wrong()
    assert add(session, state, [[1]]) == [2]


def test_each_thread_has_a_conversation(session):
    def converse(step):
        state = session.new_state()
        return [add(session, state, [[step]]) for _ in range(300)][-1]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(converse, range(8))) == [[300 * n] for n in range(8)]
