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
