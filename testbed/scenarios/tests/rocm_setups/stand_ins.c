// A rocBLAS that, like AMD's, aborts unless hipBLASLt starts. It declines every product.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef HIPBLASLT

int hipblasLtCreate(void **handle) {
  const char *status = getenv("STAND_IN_STATUS");
  return status ? atoi(status) : 0;
}
int hipblasLtDestroy(void *handle) { return 0; }

#else

int hipblasLtCreate(void **handle);

int rocblas_create_handle(void **handle) {
  if (hipblasLtCreate(handle) || getenv("HIPBLASLT_TENSILE_LIBPATH"))
    abort();
  fputs("made a rocBLAS handle\n", stderr);
  return 0;
}
int rocblas_get_version_string(char *text, size_t room) { return !strncpy(text, "5.0.0", room); }
const char *rocblas_status_to_string(int status) { return "not implemented"; }
int rocblas_set_stream(void) { return 0; }
int rocblas_set_atomics_mode(void) { return 0; }
int rocblas_gemm_strided_batched_ex(void) { return 2; }

#endif
