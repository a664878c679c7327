import numba
import numpy as np
import pytest

from bayesmorph.kernels.codegen import shuffles, simd


def run(function, *arrays, rows, dtype):
    out = np.zeros((rows, 64), dtype)
    numba.njit(function)(*arrays, out)
    return out


def integer_operations(first, second, out):
    a, b = simd.load(first, 0, 64), simd.load(second, 0, 64)
    results = (
        *(a + b, 3 - a, a * b, a & b, a | 5, a ^ b, a << 1, a >> 2, simd.minimum(a, b), simd.maximum(a, b)),
        *(simd.subtract_saturated(a, b), simd.where(a < b, a, 7)),
        *(simd.where((a >= b) | (a == 4), 1, b), simd.splat(simd.total(a), 64)),
    )
    for row in range(len(results)):
        simd.store(out, 64 * row, results[row])


@pytest.mark.parametrize("dtype", ["u1", "i2"])
def test_integer_lanes_equal_numpy(dtype):
    limits = np.iinfo(dtype)
    a, b = np.random.default_rng(0).integers(limits.min, limits.max, (2, 64), dtype)
    expected = [a + b, 3 - a, a * b, a & b, a | 5, a ^ b, a << 1, a >> 2, np.minimum(a, b), np.maximum(a, b)]
    expected += [(a.astype(int) - b).clip(limits.min, limits.max)]
    expected += [np.where(a < b, a, 7), np.where((a >= b) | (a == 4), 1, b), np.full(64, a.sum(dtype=dtype))]
    np.testing.assert_array_equal(run(integer_operations, a, b, rows=len(expected), dtype=dtype), expected)


def float_operations(first, second, out):
    a, b = simd.load(first, 0, 64), simd.load(second, 0, 64)
    whole = simd.convert(simd.convert(a, np.int16), np.float32)
    results = a / b, simd.fma(a, 2.0, b), simd.exp(a), simd.log(b), whole
    for row in range(len(results)):
        simd.store(out, 64 * row, results[row])


def test_float_lanes_equal_numpy():
    a, b = np.linspace(-70, 79, 64, dtype="f4"), np.geomspace(1e-30, 1e30, 64, dtype="f4")
    expected = [a / b, 2 * a + b, np.exp(a.clip(min=-60)), np.log(b), np.trunc(a)]
    np.testing.assert_allclose(run(float_operations, a, b, rows=5, dtype="f4"), expected, rtol=1e-5)


def missing_lanes(first, second, out):
    a, b = simd.load(first, 0, 64), simd.load(second, 0, 64)
    simd.store(out, 0, simd.where(simd.is_number(a), a, b))
    simd.store(out, 64, simd.where(simd.is_nan(a), b, a))


def test_only_nan_is_no_number():
    a, b = np.resize(np.array([1, np.nan, np.inf, -0.0, -np.inf], "f4"), 64), np.arange(64, dtype="f4")
    expected = np.where(np.isnan(a), b, a)
    np.testing.assert_array_equal(run(missing_lanes, a, b, rows=2, dtype="f4"), [expected, expected])


def rearrangements(source, out):
    a = simd.load(source, 1, 64)
    even, odd = shuffles.deinterleave(a)
    simd.store(out, 0, shuffles.interleave(odd, even))
    simd.store(out, 64, simd.where(simd.from_bits(simd.to_bits(a > 99) >> np.uint64(1)), a, 0))
    simd.store(out, 128, simd.reinterpret(simd.reinterpret(a, np.uint16) >> 4, np.uint8))


def test_lanes_keep_their_order():
    source = np.random.default_rng(0).integers(0, 256, 65, "u1")
    a = source[1:].copy()
    expected = [
        a.reshape(-1, 2)[:, ::-1].ravel(),
        a * np.append(a[1:] > 99, 0),
        (a.view("u2") >> 4).view("u1"),
    ]
    np.testing.assert_array_equal(run(rearrangements, source, rows=3, dtype="u1"), expected)


def byte_moves(table, source, out):
    a, b = simd.load(source, 0, None), simd.load(source, 64, None)
    simd.prefetch(source, 0)
    simd.store(out, 0, shuffles.by_nibble(simd.load(table, 0, None), a))
    simd.store(out, 64, shuffles.slid(a, b, (0, 0, 0, 0, 0, 0))[5])
    bits = simd.to_bits(a > 200)
    out[2, 0], out[2, 1] = simd.lowest_bit(bits), simd.count_bits(bits)
    out[2, 4] = simd.least(a)
    out[2, 2], out[2, 3] = simd.any_lane(a == source[63]), simd.any_lane(a != a)


def test_bytes_are_looked_up_slid_and_searched():
    table, source = np.arange(16, dtype="u1") * 7, np.random.default_rng(0).integers(0, 256, 128, "u1")
    found, high = run(byte_moves, np.tile(table, 4), source, rows=3, dtype="u1"), source[:64] > 200
    np.testing.assert_array_equal(found[:2], [table[source[:64] % 16], source[5:69]])
    assert found[2, :5].tolist() == [high.argmax(), high.sum(), 1, 0, source[:64].min()]


def narrowing(floats, out):
    a, b = simd.load(floats, 0, 64), simd.load(floats, 64, 64)
    simd.store(out, 0, shuffles.floor_to_bytes(a))
    simd.store(out, 64, shuffles.floor_to_bytes(shuffles.straddling(a, b, -2)))
    simd.store(out, 128, shuffles.floor_to_bytes(simd.load(floats, 0, 32)))
    simd.store(out, 160, shuffles.as_bytes(simd.convert(simd.load(floats, 64, 32), np.int32)))


def test_floats_are_rounded_down_to_bytes_and_stop_at_zero():
    floats = np.random.default_rng(0).uniform(0, 256, 128).astype("f4")
    floats[:5] = np.nan, -np.inf, -1e20, -70_000, -0.5
    whole = np.floor(np.fmax(floats, 0))
    expected = [whole[:64], whole[62:126], np.r_[whole[:32], whole[64:96]]]
    np.testing.assert_array_equal(run(narrowing, floats, rows=3, dtype="u1"), expected)


def ends_of_arrays(source, out):
    for row in range(len(out)):
        simd.store(out, 64 * row, simd.load_within(source, 40 * row, 64))
    simd.store_within(out[2, :9], 4, simd.splat(np.float32(7), 64))


def test_lanes_past_the_end_are_read_as_zero_and_not_written():
    source, expected = np.arange(1, 71, dtype="f4"), np.zeros((3, 64))
    expected[0], expected[1, :30], expected[2, 4:9] = source[:64], source[40:], 7
    np.testing.assert_array_equal(run(ends_of_arrays, source, rows=3, dtype="f4"), expected)
