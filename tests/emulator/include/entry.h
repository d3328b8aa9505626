// Follows a kernel's source, and describes the function EMULATOR_ENTRY to the runtime.

#pragma GCC visibility push(hidden)
extern "C" const char __ehdr_start[], _end[];
extern "C" [[gnu::weak]] char __start_emulator_shared[], __stop_emulator_shared[];
#pragma GCC visibility pop

namespace emulator {

template <class Type, Type... Values> struct Sequence {};

template <class... Parameters, int... Positions>
[[clang::no_sanitize("kernel-address", "alignment")]] void
call(void (*entry)(Parameters...), void* const* arguments, Sequence<int, Positions...>) {
    entry(*static_cast<Parameters*>(arguments[Positions])...);
}

template <class... Parameters> void call(void (*entry)(Parameters...), void* const* arguments) {
    call(entry, arguments, __make_integer_seq<Sequence, int, sizeof...(Parameters)>());
}

}  // namespace emulator

extern "C" [[gnu::visibility("default")]] const emulator::Kernel emulator_kernel = {
    [](void* const* arguments) { emulator::call(EMULATOR_ENTRY, arguments); },
    __ehdr_start,
    _end,
    __start_emulator_shared,
    __stop_emulator_shared,
};
