// libmigx for C++17: objects that free themselves, and exceptions in place of statuses.
//
// migx.h says what each call does and which threads may make it. Every class is movable, and its
// `get()` gives the C object, for what is not wrapped here.

#ifndef MIGX_HPP
#define MIGX_HPP

#include "migx.h"

#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace migx {

class Error : public std::runtime_error {
public:
    Error(migx_status status, const std::string &message)
        : std::runtime_error(message), status_(status) {}

    // One of the MIGX_ERROR codes.
    migx_status status() const noexcept { return status_; }

private:
    migx_status status_;
};

// Throws if a function of migx.h has failed.
inline void check(migx_status status) {
    if (status != MIGX_OK) throw Error(status, migx_last_error());
}

// MIGX_FLOAT32 for float, and so on.
template <class T> constexpr uint32_t element_of() {
    using Plain = std::remove_cv_t<T>;
    static_assert(std::is_arithmetic_v<Plain> && sizeof(Plain) <= 8, "no element has this type");
    constexpr bool is_signed = std::is_signed_v<Plain>;
    if (std::is_same_v<Plain, bool>) return MIGX_BOOL;
    if (std::is_same_v<Plain, float>) return MIGX_FLOAT32;
    if (std::is_same_v<Plain, double>) return MIGX_FLOAT64;
    if (sizeof(Plain) == 1) return is_signed ? MIGX_INT8 : MIGX_UINT8;
    if (sizeof(Plain) == 2) return is_signed ? MIGX_INT16 : MIGX_UINT16;
    if (sizeof(Plain) == 4) return is_signed ? MIGX_INT32 : MIGX_UINT32;
    return is_signed ? MIGX_INT64 : MIGX_UINT64;
}

// A dense, row-major tensor. It holds its name and shape, and only points to its data.
class TensorView {
public:
    // Of any type, on any device. With an empty name, it is the input at its own position.
    TensorView(std::string name, uint32_t element, std::vector<size_t> shape, const void *data,
               size_t bytes, migx_device device = {})
        : name_(std::move(name)), element_(element), shape_(std::move(shape)), data_(data),
          bytes_(bytes), device_(device) {}

    // Of a vector, an array or a span on the host.
    template <class Elements, class T = std::remove_pointer_t<decltype(std::data(
                                  std::declval<const Elements &>()))>>
    TensorView(std::string name, std::vector<size_t> shape, const Elements &elements)
        : TensorView(std::move(name), element_of<T>(), std::move(shape), std::data(elements),
                     std::size(elements) * sizeof(T)) {}

    explicit TensorView(const migx_tensor &tensor)
        : TensorView(tensor.name ? tensor.name : "", tensor.element,
                     std::vector<size_t>(tensor.shape, tensor.shape + tensor.rank), tensor.data,
                     tensor.bytes, tensor.device) {}

    const std::string &name() const { return name_; }
    uint32_t element() const { return element_; }
    const std::vector<size_t> &shape() const { return shape_; }
    migx_device device() const { return device_; }

    // How many elements it has.
    size_t size() const {
        size_t count = 1;
        for (size_t axis : shape_) count *= axis;
        return count;
    }

    // Throws unless its elements are of this type. `data<void>()` serves any.
    template <class T> const T *data() const {
        if constexpr (!std::is_void_v<T>) {
            if (element_of<T>() != element_) {
                throw Error(MIGX_ERROR_ARGUMENT,
                            "\"" + name_ + "\" has element type " + std::to_string(element_) +
                                ", not " + std::to_string(element_of<T>()));
            }
        }
        return static_cast<const T *>(data_);
    }

    // The same data under another name, as when an output feeds a later run.
    TensorView named(std::string name) const {
        return {std::move(name), element_, shape_, data_, bytes_, device_};
    }

    // Valid while this view is.
    migx_tensor get() const {
        const char *name = name_.empty() ? nullptr : name_.c_str();
        void *never_written = const_cast<void *>(data_);
        return {name, element_, shape_.size(), shape_.data(), never_written, bytes_, device_};
    }

private:
    std::string name_;
    uint32_t element_;
    std::vector<size_t> shape_;
    const void *data_;
    size_t bytes_;
    migx_device device_;
};

// The caller's memory for one output. It may be longer than is needed.
class OutputBuffer {
public:
    OutputBuffer(void *data, size_t bytes, migx_device device = {})
        : tensor_{nullptr, 0, 0, nullptr, data, bytes, device} {}

    // Of a vector, an array or a span on the host.
    template <class Elements, class = decltype(std::data(std::declval<Elements &>()))>
    OutputBuffer(Elements &elements)
        : OutputBuffer(static_cast<void *>(std::data(elements)),
                       std::size(elements) * sizeof *std::data(elements)) {}

    migx_tensor get() const { return tensor_; }

private:
    migx_tensor tensor_;
};

using Inputs = std::vector<TensorView>;

namespace detail {

template <class T, void (*release)(T *)> class Owner {
public:
    // Null after a move, which libmigx reports as an error.
    T *get() const noexcept { return object_.get(); }

protected:
    // Calls a function of migx.h whose last parameter takes the new object.
    template <class Function, class... Arguments> void make(Function create, Arguments... given) {
        T *object = nullptr;
        check(create(given..., &object));
        object_.reset(object);
    }

private:
    struct Deleter {
        void operator()(T *object) const { release(object); }
    };
    std::unique_ptr<T, Deleter> object_;
};

template <class Item> std::vector<migx_tensor> describe(const std::vector<Item> &items) {
    std::vector<migx_tensor> tensors;
    tensors.reserve(items.size());
    for (const Item &item : items) tensors.push_back(item.get());
    return tensors;
}

template <class T> const T &present(const T *result) {
    if (!result) throw Error(MIGX_ERROR_ARGUMENT, "the bundle was moved from");
    return *result;
}

} // namespace detail

// The outputs of one run. Their views are valid while this is.
class Outputs : public detail::Owner<migx_outputs, migx_outputs_free> {
public:
    size_t size() const {
        size_t count = 0;
        while (migx_outputs_get(get(), count)) count++;
        return count;
    }

    TensorView operator[](size_t position) const {
        if (const migx_tensor *tensor = migx_outputs_get(get(), position)) {
            return TensorView(*tensor);
        }
        throw Error(MIGX_ERROR_ARGUMENT, "there is no output " + std::to_string(position));
    }

    TensorView operator[](const std::string &name) const {
        for (size_t position = 0; auto *tensor = migx_outputs_get(get(), position); position++) {
            if (name == tensor->name) return TensorView(*tensor);
        }
        throw Error(MIGX_ERROR_ARGUMENT, "there is no output \"" + name + "\"");
    }

private:
    friend class Session;
    friend class Context;

    template <class Function, class... Runner>
    Outputs(const Inputs &inputs, Function run, Runner... runner) {
        auto tensors = detail::describe(inputs);
        make(run, runner..., tensors.data(), tensors.size());
    }
};

// A compiled model. What it says of itself is valid while it is.
class Bundle : public detail::Owner<migx_bundle, migx_bundle_free> {
public:
    static Bundle open(const std::string &path) { return made(migx_bundle_open, path.c_str()); }

    // `keys` is the text of one or more OpenSSH `.pub` files.
    static Bundle open_signed(const std::string &path, const std::string &keys) {
        return made(migx_bundle_open_signed, path.c_str(), keys.c_str());
    }

    static Bundle from_memory(const void *data, size_t bytes) {
        return made(migx_bundle_from_memory, data, bytes);
    }

    static Bundle from_static(const void *data, size_t bytes) {
        return made(migx_bundle_from_static, data, bytes);
    }

    static Bundle open_descriptor(int descriptor, uint64_t offset, uint64_t length) {
        return made(migx_bundle_open_descriptor, descriptor, offset, length);
    }

    Bundle with_linked_code(const void *code) const {
        return made(migx_bundle_with_linked_code, get(), code);
    }

    std::vector<std::string> entries() const {
        std::vector<std::string> names;
        while (auto *name = migx_bundle_entry_name(get(), names.size())) names.push_back(name);
        return names;
    }

    Bundle with_entry(const std::string &name) const {
        return made(migx_bundle_with_entry, get(), name.c_str());
    }

    std::string digest() const { return &detail::present(migx_bundle_digest(get())); }
    void verify() const { check(migx_bundle_verify(get(), nullptr)); }

    void expect_digest(const std::string &digest) const {
        check(migx_bundle_verify(get(), digest.c_str()));
    }

    std::vector<migx_tensor_info> inputs() const { return ports(migx_bundle_input); }
    std::vector<migx_tensor_info> outputs() const { return ports(migx_bundle_output); }
    const migx_metadata &metadata() const { return detail::present(migx_bundle_metadata(get())); }

    std::optional<std::string> property(const std::string &key) const {
        if (const char *value = migx_bundle_property(get(), key.c_str())) return value;
        return std::nullopt;
    }

private:
    Bundle() = default;

    template <class Function, class... Arguments>
    static Bundle made(Function create, Arguments... given) {
        Bundle bundle;
        bundle.make(create, given...);
        return bundle;
    }

    template <class Function> std::vector<migx_tensor_info> ports(Function port_at) const {
        std::vector<migx_tensor_info> found;
        while (auto *port = port_at(get(), found.size())) found.push_back(*port);
        return found;
    }
};

// A session's settings, by the names of migx_options_set: {{"device", "cpu"}, {"threads", "2"}}.
class Options : public detail::Owner<migx_options, migx_options_free> {
public:
    Options(std::initializer_list<std::pair<std::string, std::string>> settings = {}) {
        make(migx_options_new);
        for (const auto &[name, value] : settings) set(name, value);
    }

    void set(const std::string &name, const std::string &value) {
        check(migx_options_set(get(), name.c_str(), value.c_str()));
    }
};

// The tensors that a model carries from run to run. Session::new_state makes one.
class State : public detail::Owner<migx_state, migx_state_free> {
public:
    size_t length() const {
        size_t places;
        check(migx_state_length(get(), &places));
        return places;
    }

    void reset() { check(migx_state_reset(get())); }
    void truncate(size_t length) { check(migx_state_truncate(get(), length)); }

    void reorder(const std::vector<size_t> &rows) {
        check(migx_state_reorder(get(), rows.data(), rows.size()));
    }

    State copy() const {
        State other;
        other.make(migx_state_copy, get());
        return other;
    }

private:
    friend class Session;
    State() = default;
};

// A bundle's weights and kernels on one device. It needs the trust that a shared library does.
class Session : public detail::Owner<migx_session, migx_session_free> {
public:
    explicit Session(const Bundle &bundle, const Options &options = {}) {
        make(migx_session_new, bundle.get(), options.get());
    }

    // The outputs are on the host.
    Outputs run(const Inputs &inputs) const { return {inputs, migx_session_run, get()}; }

    Outputs run(const Inputs &inputs, State &state) const {
        return {inputs, migx_session_run_with_state, get(), state.get()};
    }

    State new_state() const {
        State state;
        state.make(migx_state_new, get());
        return state;
    }

    // Finishes the kernels for one shape now: {{"batch", 1}, {"sequence", 128}}.
    void prepare(const std::map<std::string, size_t> &dimensions) const {
        std::vector<const char *> names;
        std::vector<size_t> sizes;
        for (const auto &[name, size] : dimensions) {
            names.push_back(name.c_str());
            sizes.push_back(size);
        }
        check(migx_session_prepare(get(), names.data(), sizes.data(), sizes.size()));
    }

    // The chosen one, such as cuda:sm_90.
    std::string target() const {
        const char *name;
        check(migx_session_text(get(), "target", &name));
        return name;
    }
};

// A stream and the memory for one run at a time.
class Context : public detail::Owner<migx_context, migx_context_free> {
public:
    using Buffers = std::vector<OutputBuffer>;

    explicit Context(const Session &session) { make(migx_context_new, session.get()); }

    Outputs run_on_device(const Inputs &inputs) {
        return {inputs, migx_context_run_on_device, get()};
    }

    Outputs run_on_device(const Inputs &inputs, State &state) {
        return {inputs, migx_context_run_on_device_with_state, get(), state.get()};
    }

    // Takes a buffer for each output, in order, and gives views of what was written there.
    std::vector<TensorView> run_into(const Inputs &inputs, const Buffers &buffers) {
        return into(inputs, buffers, migx_context_run_into, get());
    }

    std::vector<TensorView> run_into(const Inputs &inputs, const Buffers &buffers, State &state) {
        return into(inputs, buffers, migx_context_run_into_with_state, get(), state.get());
    }

    // As run_into, but returns once the work is queued.
    std::vector<TensorView> enqueue(const Inputs &inputs, const Buffers &buffers) {
        return into(inputs, buffers, migx_context_enqueue, get());
    }

    void synchronize() { check(migx_context_synchronize(get())); }
    void set_stream(void *stream) { check(migx_context_set_stream(get(), stream)); }
    void reset_stream() { check(migx_context_reset_stream(get())); }

private:
    template <class Function, class... Runner>
    static std::vector<TensorView> into(const Inputs &inputs, const Buffers &buffers, Function run,
                                        Runner... runner) {
        auto given = detail::describe(inputs), written = detail::describe(buffers);
        check(run(runner..., given.data(), given.size(), written.data(), written.size()));
        return std::vector<TensorView>(written.begin(), written.end());
    }
};

} // namespace migx

#endif // MIGX_HPP
