use fearless_simd::{f32x4, f32x16};

use super::*;
use crate::simd::levels;
use crate::testing::{assert_close, random_slots, values};

#[derive(Clone, Debug)]
struct Case {
    rows: usize,
    depth: usize,
    columns: Range<usize>,
    /// The tables are made to suit it, and a narrow tile must then take it.
    factor: u8,
}

/// The product's formula, term by term.
fn expected(product: &Gemm) -> Vec<f64> {
    let [a, b, mut c, bias, addend] =
        [product.a, product.b.slots, product.c.slots, product.bias, product.addend].map(values);
    let place = |of: &Panels, column: usize| column / PANEL * of.stride + column % PANEL;
    for repeat in 0..product.repeats {
        let [shift_a, shift_b, shift_c] = product.repeat_strides.map(|stride| stride * repeat);
        for &[row_a, row_c] in product.rows {
            for column in product.columns.start * LANES..product.columns.end * LANES {
                let at = shift_c + row_c as usize + place(&product.c, column);
                let mut sum = bias.get(column).unwrap_or(&0.0) + addend.get(at).unwrap_or(&0.0);
                for &[depth_a, depth_b] in product.depth {
                    let lane = if product.depthwise { column } else { 0 };
                    sum += a[shift_a + (row_a + depth_a) as usize + lane]
                        * b[shift_b + depth_b as usize + place(&product.b, column)];
                }
                c[at] = sum.max(product.clamp_min.into());
            }
        }
    }
    c
}

/// Runs a case with prime strides, at every level and vector width. All of `c` is compared, so a
/// stray store fails too.
fn check(case: Case) {
    let Case { rows, depth, ref columns, factor } = case;
    let mut random = fastrand::Rng::with_seed((rows * 1000 + depth + columns.end) as u64);
    let table = |count: usize, strides: [u32; 2], is_paired: bool| -> Vec<_> {
        let into_a = |index: u32| {
            if is_paired { index / 2 * strides[0] + index % 2 } else { index * strides[0] }
        };
        (0..count as u32).map(|index| [into_a(index), index * strides[1]]).collect()
    };
    // Far enough apart, the rows of `b` are copied together first.
    let spacing = if depth % 2 == 0 { 19 } else { 67 };
    let row_table = table(rows, [7, 17], factor == ROW_PAIRS);
    let depth_table = table(depth, [3, spacing as u32], factor == DEPTH_PAIRS);
    let panels = columns.end.div_ceil(PANEL_SLOTS);
    let strides = [spacing * depth + PANEL + 1, 17 * rows + PANEL];
    let sizes =
        [7 * rows + 3 * depth + columns.end * LANES, strides[0] * panels, strides[1] * panels];
    let repeats = 1 + rows % 2;
    let [a, b, before] =
        sizes.map(|size| random_slots(&mut random, (size * repeats).div_ceil(LANES)));
    let bias = random_slots(&mut random, columns.end);
    let bias = [&[], &bias[..]][(rows + columns.end) % 2];
    let clamp_min = if random.bool() { 0.0 } else { f32::NEG_INFINITY };
    let (other, addend) = (random_slots(&mut random, before.len()), random.usize(..3));
    let mut wanted = None;
    for (name, level) in levels() {
        for lanes in [4, 8, 16] {
            let c = before.clone();
            let (b, c) = (
                Panels { slots: &b, stride: strides[0] },
                Panels { slots: &c, stride: strides[1] },
            );
            let plain = Gemm::new(&a, b, c, &row_table, &depth_table, columns.clone());
            let addend = [&[], &other[..], c.slots][addend];
            let product = &Gemm {
                bias,
                addend,
                clamp_min,
                depthwise: factor == DEPTHWISE,
                repeats,
                repeat_strides: sizes,
                ..plain
            };
            assert!(product.depthwise || product.narrow_factor() == factor);
            let wanted = wanted.get_or_insert_with(|| expected(product));
            vectorized!(level, simd => match lanes {
                4 => product.run_with::<_, f32x4<_>>(simd),
                8 => product.run_with::<_, f32x8<_>>(simd),
                _ => product.run_with::<_, f32x16<_>>(simd),
            });
            assert_close(&values(c.slots), wanted, 1e-5, (&case, name, lanes));
        }
    }
}

#[test]
fn every_partial_tile() {
    for factor in [BROADCAST, DEPTHWISE] {
        for rows in 1..=28 {
            for columns in (1..=19).flat_map(|end| [0..end, 1..end + 1]) {
                check(Case { rows, depth: 1 + rows % 4, columns, factor });
            }
        }
    }
}

#[test]
fn below_at_and_above_the_cache_blocks() {
    for depth in [0, DEPTH_BLOCK - 1, DEPTH_BLOCK, DEPTH_BLOCK + 1, 2 * DEPTH_BLOCK + 1] {
        for rows in [1, 2, 3, ROW_BLOCK - 1, ROW_BLOCK, ROW_BLOCK + 1] {
            check(Case { rows, depth, columns: 0..5, factor: BROADCAST });
        }
    }
}

#[test]
fn one_tile_or_a_few_through_weights_that_are_out_of_cache() {
    let (depth, columns) = (2 * DEPTH_BLOCK + 1, 0..19);
    assert!(67 * depth * columns.len() / PANEL > STREAMED_SLOTS);
    for rows in [1, 2, 4, 7, 9, 16] {
        check(Case { rows, depth, columns: columns.clone(), factor: BROADCAST });
    }
}

#[test]
fn every_tile_that_takes_its_factors_in_pairs() {
    for columns in [0..1, 1..2, 0..2, 1..4] {
        for rows in (1..=38).chain([ROW_BLOCK + 1]) {
            let (columns, extra) = (columns.clone(), if rows % 9 == 1 { DEPTH_BLOCK } else { 0 });
            let depth = WORTH_PAIRING + 2 * (rows % 3) + extra;
            let case = Case { rows, depth, columns, factor: DEPTH_PAIRS };
            check(Case {
                rows: 2 * rows,
                depth: depth + rows % 2,
                factor: ROW_PAIRS,
                ..case.clone()
            });
            check(case);
        }
    }
}

#[test]
fn a_table_with_any_odd_entry_is_not_in_pairs() {
    let table: Vec<_> = (0..40).map(|index| [index, 0]).collect();
    assert!(
        is_in_pairs(&table) && !is_in_pairs(&table[1..]) && !is_in_pairs(&[[u32::MAX, 0], [0, 0]])
    );
    for index in 0..table.len() {
        let mut broken = table.clone();
        broken[index][0] += 2;
        assert!(!is_in_pairs(&broken));
    }
}

#[test]
fn a_table_that_leaves_an_operand_panics() {
    let slots = vec![Slot::default(); 2];
    let panels = Panels::contiguous(&slots);
    let run = |row: [u32; 2], depth: [u32; 2]| {
        // In the middle of tables long enough for the vector search.
        let [rows, depth] = [row, depth].map(|pair| [[0; 2], [0; 2], pair, [0; 2], [0; 2]]);
        let product = Gemm::new(&slots, panels, panels, &rows, &depth, 0..1);
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| product.run(Level::new()))).is_ok()
    };
    assert!(run([8, 8], [7, 8]));
    assert!(!run([8, 8], [8, 8]) && !run([8, 9], [7, 8]) && !run([8, 8], [7, 9]));
}
