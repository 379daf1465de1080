#include "common.h"

KERNEL cube_face(u32 *out, u64 faulty) {
  if (faulty)
    asm volatile("v_cubeid_f32 v0, v0, v0, v0" ::: "v0");
}
