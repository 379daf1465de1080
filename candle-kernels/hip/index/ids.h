// Checking ids against their limit, and reporting those beyond it to the host.

#include "prelude/index.h"

DEVICE bool in_range(i64 id, const Ids &check) { return u64(id) < check.limit; }

// The first faulting op stays on record. Racing threads all write a true report.
DEVICE void report(i64 id, const Ids &check) {
  volatile Fault *fault = typed<Fault>(check.fault);
  if (fault->op == 0) {
    fault->id = id;
    fault->limit = check.limit;
    fault->op = check.op;
  }
}

DEVICE bool accept(i64 id, const Ids &check) {
  if (!in_range(id, check))
    report(id, check);
  return in_range(id, check);
}

// What the largest value of any id type reads as: "skip this one".
constexpr i64 SKIP = 0x7fffffffffffffff;

// Calls `use(read)`, where `read(offset)` gives an id.
template <class F> DEVICE void with_id_reader(Address ids, const Ids &check, F use) {
  auto reader = [&](auto type) {
    return [=](u64 offset) {
      auto id = typed<decltype(type)>(ids)[offset];
      return id == highest<decltype(type)>() ? SKIP : i64(id);
    };
  };
  switch (DType(check.dtype)) {
  case DType::U32: return use(reader(u32()));
  case DType::I64: return use(reader(i64()));
  case DType::U8: return use(reader(u8()));
  case DType::I16: return use(reader(i16()));
  default: return use(reader(i32()));
  }
}
