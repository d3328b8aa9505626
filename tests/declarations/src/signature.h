// Takes a function's type apart.
#include <cstddef>
#include <tuple>
#include <type_traits>

template <class Function> struct Signature;

template <class Status, class... Parameters> struct Signature<Status(Parameters...)> {
    static_assert(sizeof(Status) == 4);
    static constexpr std::size_t count = sizeof...(Parameters);
    template <std::size_t index> using Parameter = std::tuple_element_t<index, std::tuple<Parameters...>>;
};
