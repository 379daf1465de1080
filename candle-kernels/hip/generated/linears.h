// All that a generated kernel needs to run linear layers between its prologue and its tail.

#include "generated/activations.h"
#include "matmul/gemv_fused.h"
#include "matmul/gemv_rows.h"
#include "quant/qgemm_small.h"
