// The elementwise ops that follow a product, run on its sums before they are stored.

#include "prelude/index.h"
#include "program.h"

template <u32 N> using Terms = Array<Values<N>, PROGRAM_INPUTS>;

DEVICE const ProductJob &job_of(const ProductJob (&jobs)[PRODUCT_JOBS], u32 block) {
  u32 index = 0;
  UNROLL
  for (u32 j = 1; j < PRODUCT_JOBS; j++)
    index += block >= jobs[j].first_block;
  return jobs[index];
}

template <u32 N> DEVICE Terms<N> load_terms(const ProductJob &job, Array<u32, N> rows, u32 column) {
  Terms<N> terms = {};
  UNROLL
  for (u32 k = 0; k < PROGRAM_INPUTS; k++)
    if (Term term = job.terms[k]; term.data)
      with_float_type(term.dtype, [&](auto type) {
        update(terms[k], [&](u32 i) {
          u32 at = rows[i] * term.row_stride + column * term.column_stride;
          return widen(typed<decltype(type)>(term.data)[at]);
        });
      });
  return terms;
}

// `products` has N sums with the job's first matrix, and then N with its second.
template <u32 N>
DEVICE Values<N> run_epilogue(const ProductJob &job, u32 dtype, Values<2 * N> products,
                              Terms<N> terms) {
  round_to(dtype, products);
  UNROLL
  for (u32 k = 0; k < PROGRAM_INPUTS; k++)
    if (!job.terms[k].data)
      update(terms[k],
             [&](u32 i) { return job.terms[k].second_product ? +products[N + i] : +products[i]; });
  return run_program(job.program, terms);
}
