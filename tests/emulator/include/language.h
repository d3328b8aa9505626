// What CUDA and HIP both add to C++. The driver double puts the last two macros into sources.
#pragma once

#include "runtime.h"

// Between barriers, other fibers change memory behind the compiler's back.
#define __restrict__

#define EMULATOR_SHARED static __attribute__((used, section("emulator_shared")))
#define EMULATOR_DYNAMIC_SHARED __asm__("emulator_dynamic_shared")
