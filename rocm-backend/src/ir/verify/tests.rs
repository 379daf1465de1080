use super::verify;
use crate::ir::testing::{offsets, seeded, view_of, Named};
use crate::ir::{Action, Binary, DType, Expr, Kind, Normalize, Rope, Scalar, Storage, View};
use proptest::prelude::*;

fn tensor(dtype: DType, dims: &[usize]) -> View<Named> {
    let bytes = dims.iter().product::<usize>() * dtype.size();
    View::contiguous(Named::new(0, bytes), dtype, 0, dims)
}

fn floats(dims: &[usize]) -> View<Named> {
    tensor(DType::F32, dims)
}

/// Empty if the op is accepted.
fn refusal(kind: Kind, inputs: &[View<Named>], output: &View<Named>) -> String {
    let error = verify("test", &kind, inputs, output).err();
    error.map(|error| error.to_string()).unwrap_or_default()
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_view_is_accepted_exactly_if_it_is_inside_its_buffer(
        mut view in view_of(36),
        further in 0usize..8,
        dim in 0usize..3,
        wider in 0usize..3,
    ) {
        view.offset += further;
        view.strides[dim] += wider;
        let is_inside = offsets(&view).iter().all(|at| 4 * (at + 1) <= view.buffer.bytes());
        let refusal = refusal(Kind::Fill(Scalar::default()), &[], &view);
        prop_assert_eq!(refusal.is_empty(), is_inside, "{}", refusal);
    }

    #[test]
    fn absurd_numbers_are_refused_without_overflow(
        huge in prop::sample::select(vec![1 << 62, 1 << 63, usize::MAX]),
        place in 0usize..3,
    ) {
        let mut view = floats(&[2, 3]);
        *[&mut view.offset, &mut view.dims[1], &mut view.strides[0]][place] = huge;
        prop_assert!(refusal(Kind::Fill(Scalar::default()), &[], &view).contains("outside"));
    }
}

#[test]
fn an_expression_needs_an_input_for_each_binary_step_and_equal_counts() {
    let add = Kind::Pointwise(Expr::single(Action::Binary(Binary::Add), DType::F32).unwrap());
    let (out, halves) = (floats(&[2, 3]), tensor(DType::F16, &[6]));
    assert_eq!(refusal(add, &[halves.clone(), floats(&[3, 2])], &out), "");
    assert!(refusal(add, std::slice::from_ref(&halves), &out).contains("shapes"));
    assert!(refusal(add, &[halves.clone(), floats(&[7])], &out).contains("shapes"));
    assert!(refusal(add, &[halves, tensor(DType::U32, &[6])], &out).contains("dtypes"));
}

#[test]
fn a_normed_rope_needs_heads_that_fit_a_wave() {
    let refusal_for = |size: usize| {
        let (heads, table) = (floats(&[1, 2, 3, size]), floats(&[1, 2, 3, size / 2]));
        let inputs = [heads.clone(), table.clone(), table, floats(&[size])];
        refusal(Kind::NormRope(Rope::NeoX, 0f32.into()), &inputs, &heads)
    };
    let accepted = [8, 24, 256, 512].map(|size| refusal_for(size).is_empty());
    assert_eq!(accepted, [true, false, true, false]);
}

#[test]
fn a_norm_has_all_its_weights_or_none() {
    let kind = Kind::Normalize(Normalize::LayerNorm, 0f32.into());
    let inputs = [floats(&[2, 4]), floats(&[4]), floats(&[4])];
    let accepted = [1, 2, 3].map(|count| refusal(kind, &inputs[..count], &inputs[0]).is_empty());
    assert_eq!(accepted, [true, false, true]);
}
