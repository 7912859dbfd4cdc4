import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recmill._native import Spans
from recmill.chunks import ChunkSizer, Cursor

SIZES = st.lists(st.integers(0, 9), max_size=9)


def chunks(sizes):
    numbers = itertools.count()
    return (Spans.from_objects([b"%d" % next(numbers) for _ in range(n)]) for n in sizes)


@given(SIZES, SIZES)
def test_a_cursor_gives_each_row_once_however_it_is_cut(sizes, cuts):
    rows = (b"%d" % number for number in range(sum(sizes)))
    with Cursor(chunks(sizes)) as cursor:
        for count in cuts:
            taken = [row for run in cursor.take(count) for row in run.to_list()]
            assert taken == list(itertools.islice(rows, count))


@given(SIZES, st.integers(0, 9), st.integers(0, 20))
def test_a_cursor_replaces_only_the_next_rows(sizes, before, count):
    rows = [b"%d" % number for number in range(sum(sizes))][before:]
    cursor = Cursor(chunks(sizes))
    list(cursor.take(before))
    cursor.ready(99)
    cursor.replace_next(count, lambda run: Spans.from_objects([b"new"] * len(run)))
    found = [row for run in cursor.take(99) for row in run.to_list()]
    assert found == [b"new"] * len(rows[:count]) + rows[count:]


def test_an_error_waits_behind_the_rows_before_it():
    def failing():
        yield from chunks([3])
        raise OSError("cut")

    cursor = Cursor(failing())
    assert cursor.ready(5) == 3
    assert sum(map(len, cursor.take(3))) == 3
    with pytest.raises(OSError, match="cut"):
        cursor.has(1)


def test_a_sizer_grows_by_steps_to_its_target_and_shrinks_at_once():
    sizer = ChunkSizer(1000, most=80, growth=4)
    assert [sizer.learn(sizer.count, 10 * sizer.count) for _ in range(4)] == [4, 16, 64, 80]
    assert [sizer.learn(80, 8000), sizer.learn(1, 10**9)] == [10, 1]
